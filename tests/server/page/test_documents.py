"""Adding documents to the chat page, and not losing them."""

import pytest
from office import SCAN, handbook, pdf, word
from playwright.sync_api import expect
from scripted import written

from glibguard.documents import Documents
from glibguard.turn.conversation import Passage

ASKED, FACT = "How many chairs does room 250 have?", "Room 250 has 157 chairs."
on_a_laptop = pytest.mark.parametrize("size", ["laptop"], indirect=True)


def test_a_long_pdf_is_cited_by_page_and_each_bad_file_is_named(visit):
    drafts = {ASKED: FACT, "How many chairs has room 251?": "Zorblax chairs."}
    chat = visit(drafts, max_document_bytes=200_000, max_body_bytes=20_000)
    bad = {"scan.pdf": pdf(SCAN), "locked.pdf": pdf("No.", password="sesame"), "big.txt": b"a" * 200_001}
    chat.attach(bad | {"h.pdf": pdf(*handbook(160))})
    expect(chat.page.locator("#unreadable p")).to_contain_text(
        ["scan.pdf. It is a scan", "locked.pdf. It is locked", "big.txt. It is over the limit of 200,000 bytes"]
    )
    expect(chat.page.locator("#documents li")).to_have_text(["h.pdf×"])
    answered, abstained = map(chat.say, drafts)
    expect(answered.locator(".sources li")).to_have_text([f"h.pdf, page 151: {FACT}"])
    expect(answered.locator(".reason")).to_contain_text("passages closest to your question")
    expect(abstained.locator(".closest li").first).to_have_text("h.pdf, page 152: Room 251 has 158 chairs.")
    assert "Zorblax" not in chat.page.content()
    chat.model.drafts["Hello"] = written("Hello there!")
    expect(chat.say("Hello").locator(".text")).to_have_text("Hello there!")
    chat.button("Add a document").click()
    expect(chat.page.locator("dialog")).to_contain_text("files of up to 0.2 MB each.")


@on_a_laptop
def test_a_dropped_file_joins_the_operators_documents(visit):
    chat = visit({ASKED: f"{FACT} It has a piano."}, documents=Documents([Passage("rooms.md", FACT)]))
    expect(chat.page.locator("#has-documents")).to_be_visible()
    files = chat.page.evaluate_handle(
        """bytes => {
            const dragged = new DataTransfer();
            dragged.items.add(new File([new Uint8Array(bytes)], "mine.docx"));
            return dragged;
        }""",
        list(word({"Music": (1, "It has a piano.")})),
    )
    for _ in range(2):
        chat.page.dispatch_event("main", "drop", {"dataTransfer": files})
    chat.button("Remove mine 2.docx").click()
    chat.button("mine.docx").click()
    expect(chat.page.get_by_label("Text", exact=True)).to_have_value("# Music\n\nIt has a piano.\n")
    chat.button("Close").click()
    chat.page.get_by_label("Message").focus()
    reply = chat.say(ASKED)
    expect(reply.locator("cite")).to_have_text(["rooms.md", "mine.docx, Music"])
    expect(reply.locator(".reason")).to_have_text("Every claim was found in the documents.")


def test_no_single_click_or_key_loses_a_turn_or_a_document(visit):
    chat = visit({ASKED: FACT})
    page, text = chat.page, chat.page.get_by_label("Text", exact=True)
    chat.button("Add a document").click()
    text.fill(FACT)
    page.keyboard.press("Escape")
    chat.button("Add a document").click()
    expect(text).to_have_value(FACT)
    chat.button("Save").click()
    chat.say(ASKED)

    chat.button("Remove Pasted text").click()
    chat.button("Undo").click()
    for _ in range(2):
        chat.button("New chat").click()
    expect(page.locator(".reply, #documents li")).to_have_count(0)
    page.reload()
    chat.button("Undo").click()
    expect(page.locator(".badge, #documents li")).to_have_text(["✓ Supported", "Pasted text×"])
    expect(chat.button("Undo")).to_be_hidden()
