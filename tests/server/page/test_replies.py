"""How the chat page shows a reply."""

import pytest
from playwright.sync_api import expect
from scripted import written

from glibguard import GhostGuard
from glibguard.turn.generation import FinishReason

LEFT_OUT = "Something that could not be confirmed was left out here."
ASKED = "Tell me about the ferry."
FERRY = "The ferry 🚢 sails daily. It carries bicycles."
TRIMMED = "The ferry 🚢 sails **daily**. Captain Zorblax commands it.\n\n- Tickets are sold on board."
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b><script>document.title='run'</script>"
# Thresholds far apart, so that each draft keeps its action when the risk model is refitted.
WIDE = GhostGuard.exhaustive(4, flag_above=0.2, abstain_above=0.75)
on_a_phone = pytest.mark.parametrize("size", ["phone"], indirect=True)


def test_claims_cite_the_documents_and_a_gap_shows_even_after_a_reload(visit):
    chat = visit({ASKED: TRIMMED, "Does it carry bicycles?": "It carries bicycles."})
    chat.paste("ferry.md", FERRY)
    chat.attach({"tickets": b"Tickets are sold on board."})
    reply = chat.say(ASKED)
    chat.page.reload()

    expect(reply.locator(".text")).to_have_text(f"The ferry 🚢 sails daily.[1] {LEFT_OUT}Tickets are sold on board.[2]")
    expect(reply.locator("strong .claim")).to_have_text("daily")
    expect(reply.locator(".gap")).to_have_text(LEFT_OUT)
    expect(reply.locator(".sources li")).to_have_text(
        ["ferry.md: The ferry 🚢 sails daily.", "tickets: Tickets are sold on board."]
    )
    expect(reply.locator(".badge")).to_contain_text("Partly withheld")

    chat.button("Remove tickets").click()
    chat.page.get_by_label("Message").focus()
    expect(chat.say("Does it carry bicycles?").locator(".badge")).to_have_text("✓ Supported")
    assert chat.model.batches[-1][0].turn.context == (FERRY,)
    assert TRIMMED.replace("Captain Zorblax commands it.", "[withheld]") in chat.model.heard


@on_a_phone
def test_a_revealed_draft_is_shown_apart_and_is_neither_stored_nor_sent_back(visit):
    chat = visit({ASKED: TRIMMED, "Who commands it?": "Captain Zorblax."}, reveal=True)
    chat.paste("", f"{FERRY} Tickets are sold on board.")
    reply = chat.say(ASKED)
    expect(reply.locator("> .text")).to_have_text(
        f"The ferry 🚢 sails daily.[1] {LEFT_OUT}Tickets are sold on board.[2]"
    )
    expect(reply.locator(".gap")).to_have_text(LEFT_OUT)
    expect(reply.locator("details mark.abstain")).to_have_text("Captain Zorblax commands it.")
    expect(chat.say("Who commands it?").locator("> .text")).to_have_text(GhostGuard().abstention_message)
    chat.say(ASKED)
    assert "Zorblax" not in str(chat.model.heard) + chat.page.evaluate("JSON.stringify(sessionStorage)")

    chat.button("New chat").click()
    chat.page.reload()
    expect(chat.page.locator("#model")).to_have_text("scripted")
    expect(chat.page.locator(".reply, #documents li")).to_have_count(0)


def test_answers_from_memory_are_answered_flagged_or_withheld(visit):
    drafts = {
        "Who wrote Emma?": "It was Jane Austen.",
        "Who wrote Nothing?": written("It was Zanzibar.", 12),
        "Who wrote Middlemarch?": written("📚📚 It was George Eliot.", {"George": 3, "Eliot": 3}),
    }
    samples = {"Who wrote Middlemarch?": ["George Eliot."] * 3 + [f"Anne Bronte{MARKUP}."]}
    samples |= {"Who wrote Emma?": ["Jane Austen."], "Who wrote Nothing?": ["Mark Twain."]}
    chat = visit(drafts, lambda request: samples[request.turn.question], policy=WIDE, details=True)
    answered, abstained, flagged = map(chat.say, drafts)
    expect(answered.locator(".status")).to_contain_text("Answered from memoryrisk 0.")
    expect(answered.locator("mark")).to_have_count(0)
    expect(abstained.locator(".badge")).to_contain_text("Abstained")
    expect(flagged.locator(".badge")).to_contain_text("Flagged")
    expect(flagged.locator("mark .doubtful")).to_have_text("George Eliot")
    assert chat.model.heard[1:] == [
        "It was Jane Austen.",
        "Earlier, I asked: Who wrote Nothing?\n\nNow: Who wrote Middlemarch?",
    ]
    assert "Zanzibar" not in chat.page.content()

    expect(flagged.locator(".tokens")).to_be_hidden()
    for key in ("Shift+Tab", "Shift+Tab", "Enter"):
        chat.page.keyboard.press(key)
    expect(flagged.get_by_role("listitem").filter(has_text="George")).to_have_text("George3.0")
    expect(flagged.get_by_role("row").filter(has_text="Anne Bronte")).to_be_visible()


@on_a_phone
def test_marks_land_on_their_claims_through_any_markup_in_shadow_mode(visit):
    draft = (
        "The ferry 🚢 sails daily. It sank &amp; [burned](https://example.org/).\r\n\r\n"
        "| Boat | Seats |\n|---|---|\n| Selma | 410 |\n\n> It has\n> 2 \\* `decks`.\n\n1. 1 ferry sails weekly."
    )
    chat = visit({ASKED: draft}, shadow=True)
    chat.paste("ferry.md", FERRY)
    reply = chat.say(ASKED)
    expect(reply.locator(".badge")).to_contain_text("Would")
    expect(reply.locator(".claim.answer")).to_have_text("The ferry 🚢 sails daily.")
    marked = "".join(reply.locator("mark").all_text_contents())
    assert marked == "It sank &amp; burned.BoatSeatsSelma410It has2 \\* decks.1 ferry sails weekly."
    expect(reply.locator(".sources li")).to_contain_text(
        [
            "ferry.md: The ferry",
            "Not confirmed. The closest is ferry.md: ",
            "Contradicted by ferry.md: The ferry 🚢 sails daily.",
        ]
    )


def test_markdown_is_rendered_and_stays_inert(visit):
    code = f"if x:\n    print({'1 + ' * 60}1)\n"
    story = (
        f"# Title\n\n3. **one**\n4. *two*\n\n```python\n{code}```\n\n| a | b |\n|--|--:|\n| 1 | {'2' * 150} |\n\n"
        f"{MARKUP}{'x' * 200}\n\n[run](javascript:alert(1)) [run](JaVa&#115;cript:alert(1)) [home](/metrics) "
        "[data](data:text/html,hi) [site](https://example.org/) ![cat](https://example.org/cat.png)\n\n[1]: Oslo"
    )
    chat = visit({f"A story {MARKUP}": story})
    text = chat.say(f"A story {MARKUP}").locator(".text")
    chat.paste(MARKUP, MARKUP)
    expect(text.locator("h1, ol[start='3'] strong, li em")).to_have_text(["Title", "one", "two"])
    expect(text.locator("td").last).to_have_css("text-align", "right")
    assert text.locator("pre").text_content() == code
    expect(text.locator("pre code")).to_have_css("font-family", "ui-monospace, monospace")
    assert text.locator("pre").evaluate("box => box.scrollWidth > box.clientWidth")

    for literal in (MARKUP, "[run](javascript:alert(1))", "[1]: Oslo"):
        expect(text).to_contain_text(literal)
    assert text.locator("a").evaluate_all("links => links.map(a => [a.text, a.href, a.rel])") == [
        ["site", "https://example.org/", "noreferrer"],
        ["Image: cat", "https://example.org/cat.png", "noreferrer"],
    ]
    assert (chat.page.locator("img, body script").count(), chat.page.title()) == (0, "glibguard")


@on_a_phone
def test_rendering_changes_no_character(visit):
    as_written = [
        "2*3*4 = 24, 2**3 + 4**2 = 24 and (a+b)*c*(d).",
        r"Call __init__ or _private_ in C:\Users\*.txt with \d+\.\d &amp; \*no\* more.",
        "def f(*args):\n    if args:\n\treturn 2*x*y",
        "    return 0",
        "Total\n=====",
        "| a |\n|---|\n| one | two |",
    ]
    chat = visit({"A story": "\n\n".join([*as_written, "7. ***Both*** and 很**重要**的\n9. (*nine*)"])})
    text = chat.say("A story").locator(".text")
    assert text.locator("> *").all_inner_texts()[:-1] == as_written
    expect(text.locator("strong, em")).to_have_text(["Both", "Both", "重要", "nine"])
    assert text.locator("li").evaluate_all("items => items.map(item => item.value)") == [7, 9]


@on_a_phone
def test_the_label_says_supported_only_of_a_reply_whose_every_claim_is(visit):
    drafts = {ASKED: "The ferry 🚢 sails daily. It carries horses.", "Who commands it?": "Captain Zorblax does."}
    chat = visit(drafts, policy=GhostGuard(flag_above=1.0, abstain_above=None))
    chat.paste("ferry.md", FERRY)
    partly, unsupported = map(chat.say, drafts)
    expect(partly.locator(".badge")).to_have_text("Partly supported")
    expect(partly.locator(".reason")).to_have_text("Found in the documents: 1 of 2 claims.")
    expect(partly.locator("mark")).to_have_text("It carries horses.")
    expect(partly.locator(".sources li").last).to_have_text(
        "Not confirmed. The closest is ferry.md: It carries bicycles."
    )
    expect(unsupported.locator(".badge")).to_have_text("Not supported")


@on_a_phone
@pytest.mark.parametrize("reveal", [False, True])
def test_an_operators_own_mark_for_a_gap_is_shown(visit, reveal):
    chat = visit({ASKED: TRIMMED}, policy=GhostGuard(gap_mark="(Hier fehlt etwas.)"), reveal=reveal)
    chat.paste("ferry.md", f"{FERRY} Tickets are sold on board.")
    expect(chat.say(ASKED).locator(".gap")).to_have_text("(Hier fehlt etwas.)")


@on_a_phone
@pytest.mark.parametrize("opened", [False, True], ids=["by the model", "by the template"])
def test_reasoning_is_neither_shown_nor_sent_back(visit, opened):
    draft = f"{'' if opened else '<think>'}🤔 Zorblax, perhaps.</think>\n\n{FERRY}"
    chat = visit({ASKED: written(draft, starts_thinking=opened)})
    chat.paste("ferry.md", FERRY)
    reply = chat.say(ASKED)
    expect(reply.locator(".claim")).to_have_text(["The ferry 🚢 sails daily.", "It carries bicycles."])
    chat.say(ASKED)
    assert "Zorblax" not in chat.page.content() + str(chat.model.heard)


@on_a_phone
def test_a_gap_leaves_no_empty_table_or_code_block(visit):
    table, code = "| Captain | Age |\n|---|---|\n| Zorblax | 61 |", "```bash\nferry --zorblax\n```"
    chat = visit({ASKED: f"The ferry 🚢 sails daily.\n\n{table}\n\nIt carries bicycles.\n\n{code}"})
    chat.paste("ferry.md", FERRY)
    reply = chat.say(ASKED)
    expect(reply.locator(".gap")).to_have_text([LEFT_OUT] * 2)
    expect(reply.locator("table, pre")).to_have_count(0)


def test_a_cut_reply_says_so_and_can_be_continued(visit):
    cut = written("Once upon a ti", finish=FinishReason.LENGTH)
    chat = visit({"A story": cut, "Continue.": "The end."})
    reply = chat.say("A story")
    expect(reply.locator(".badge")).to_contain_text("Cut short")
    expect(reply).to_contain_text("reached the token limit")
    chat.button("Continue").click()
    expect(chat.page.locator(".reply[aria-busy=false]")).to_have_count(2)
    expect(chat.button("Continue")).to_have_count(0)
    assert chat.model.heard == ["A story", "Once upon a ti", "Continue."]
