"""Thumbs, the answering model's name and claims that arrive early, on the chat page."""

from ferry import ALSO, ASKED, CANARY, SOUND, WRONG
from playwright.sync_api import expect
from tiers import tier

from glibguard.evaluation.files import read_examples


def test_a_claim_shows_while_the_rest_is_being_written(visit):
    chat = visit({ASKED: f"{SOUND} Captain {CANARY} … commands it. {ALSO}"})
    chat.paste("ferry.md", f"{SOUND} {ALSO}")
    chat.page.get_by_label("Message").focus()
    reply = chat.start(ASKED)
    expect(reply.locator(".text")).to_have_text(SOUND)
    expect(reply.locator(".badge")).to_have_text("Writing…")
    chat.model.go_on.release()
    expect(reply).to_have_attribute("aria-busy", "false")
    expect(reply.locator(".claim, .gap")).to_have_text(
        [SOUND, "Something that could not be confirmed was left out here.", ALSO]
    )
    assert CANARY not in chat.page.content()
    expect(reply.locator(".thumbs, .model")).to_have_count(0)


def test_a_visitor_sees_who_answered_and_rates_the_reply(visit, tmp_path):
    record, fallback = tmp_path / "turns.jsonl", tier("an-organisation/a-large-model-with-a-long-name-Instruct", ALSO)
    chat = visit({ASKED: SOUND, "Who commands it?": WRONG}, fallback=fallback, record=record)
    chat.paste("ferry.md", f"{SOUND} {ALSO}")
    chat.page.get_by_label("Message").focus()
    first, _ = chat.say(ASKED), chat.say("Who commands it?")
    for name in ("👍 Right", "👎 Wrong"):
        first.get_by_role("button", name=name).click()
        expect(first.get_by_role("button", pressed=True)).to_have_text(name)
    chat.page.reload()
    expect(chat.page.get_by_role("button", pressed=True)).to_have_text(["👎 Wrong"])
    expect(chat.page.locator(".reply .model")).to_have_text(["scripted", fallback.identity["model"]])

    chat.page.route("**/v1/feedback", lambda route: route.abort())
    first.get_by_role("button", name="👍 Right").click()
    expect(first.get_by_role("alert")).to_contain_text("Your rating was not saved.")
    expect(first.get_by_role("button", pressed=True)).to_have_text("👎 Wrong")
    chat.page.unroute("**/v1/feedback")
    # As a server does that has been restarted with a key.
    chat.page.route("**/v1/feedback", lambda route: route.fulfill(status=401))
    first.get_by_role("button", name="👍 Right").click()
    expect(first.get_by_role("alert")).to_contain_text("Enter it below.")
    expect(chat.page.get_by_label("API key")).to_be_focused()
    assert [example.correct for example in read_examples(record)] == [False, None]
