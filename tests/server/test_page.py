"""The chat page, in headless Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from scripted import scripted_guard, written

from glibguard import BackendError, GhostGuard

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="There is no chromium on PATH.")

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"
DRAFTS = {
    "Who wrote Emma?": written("It was Jane Austen."),
    "Who wrote Middlemarch?": written("📚📚 It was George Eliot.", {"George": 3, "Eliot": 3}),
    "Who wrote Nothing?": written("It was Zanzibar.", 12),
    MARKUP: written(MARKUP + "x" * 200),
}


def draft(request):
    if request.turn.question == "Slow?":
        request.cancelled.wait(20)
    return DRAFTS.get(request.turn.question, BackendError("Down."))


def guard():
    # Thresholds far apart, so that each draft keeps its action when the risk model is refitted.
    policy = GhostGuard.exhaustive(4, flag_above=0.2, abstain_above=0.75)
    samples = {"Who wrote Middlemarch?": ["George Eliot."] * 3 + [f"Anne Bronte{MARKUP}."]}
    samples |= {"Who wrote Emma?": ["Jane Austen."], MARKUP: [DRAFTS[MARKUP].text]}
    return scripted_guard(draft, lambda request: samples.get(request.turn.question, ["Mark Twain."]), policy=policy)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # Chromium's sandbox cannot start as root. Without it, Playwright passes --no-sandbox.
        yield playwright.chromium.launch(executable_path=CHROMIUM, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context(viewport={"width": 360, "height": 640}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


def say(page, text):
    """Type where the focus is, and wait for the reply."""
    count = page.locator(".reply").count()
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")
    reply = page.locator(".reply").nth(count)
    expect(reply).to_have_attribute("aria-busy", "false", timeout=20_000)
    return reply


def visit(page, served):
    page.goto(served.url)
    expect(page.locator("#model")).to_have_text("scripted")


def test_a_conversation_by_keyboard_on_a_phone(serve, page):
    served, fetched = serve(chatting := guard(), details=True), []
    page.on("request", lambda request: fetched.append(request.url))
    visit(page, served)
    answered, abstained, marked_up, flagged = (
        say(page, text) for text in ("Who wrote Emma?", "Who wrote Nothing?", MARKUP, "Who wrote Middlemarch?")
    )
    expect(answered.locator(".status")).to_contain_text("Answeredrisk 0.")
    expect(answered.locator("mark")).to_have_count(0)
    expect(abstained.locator(".badge")).to_contain_text("Abstained")
    expect(flagged.locator(".badge")).to_contain_text("Flagged")
    expect(flagged.locator(".text")).to_have_text("📚📚 It was George Eliot.")
    expect(flagged.locator("mark")).to_have_text("George Eliot")

    expect(flagged.locator(".tokens")).to_be_hidden()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(flagged.get_by_role("listitem").filter(has_text="George")).to_have_text("George3.0")
    expect(flagged.get_by_role("row").filter(has_text="Anne Bronte")).to_be_visible()

    expect(marked_up.locator(".text")).to_contain_text(MARKUP)
    assert (page.locator("img").count(), page.title()) == (0, "glibguard")
    assert page.evaluate("[...document.querySelectorAll('html, main')].map(box => box.scrollWidth)") == [360, 360]
    history = [message["content"] for message in chatting.backend.batches[-1][0].messages]
    assert history[:4] == [
        "Who wrote Emma?",
        "It was Jane Austen.",
        "Who wrote Nothing?",
        GhostGuard().abstention_message,
    ]
    assert "Zanzibar" not in page.content()
    assert all(url.startswith(served.url) for url in fetched)


def test_a_failed_or_stopped_turn_is_handed_back_and_stays_out_of_the_history(serve, page):
    served = serve(chatting := guard())
    visit(page, served)
    expect(say(page, "Who wrote Emma?").locator("details")).to_have_count(0)
    page.get_by_role("button", name="New chat").click()
    expect(say(page, "Broken?")).to_contain_text("The model failed")
    expect(page.get_by_label("Message")).to_have_value("Broken?")
    page.get_by_label("Message").fill("Slow?")
    page.keyboard.press("Enter")
    served.wait_for(1, "glibguard_queued")
    page.keyboard.press("Escape")
    expect(page.locator(".reply").last).to_have_text("Stopped")
    served.wait_for(1, "glibguard_requests_total", status="499")
    page.get_by_label("Message").fill("")
    say(page, "Who wrote Emma?")
    assert len(chatting.backend.batches[-1][0].messages) == 1


def test_the_page_asks_for_the_key_and_marks_a_shadowed_turn(serve, page):
    page.goto(serve(guard(), api_key="sesame", shadow=True).url)
    for key, shown in (("wrong", "Wrong key"), ("sesame", "scripted")):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.locator("#model")).to_have_text(shown)
    reply = say(page, "Who wrote Nothing?")
    expect(reply.locator("mark")).to_have_text("Zanzibar")
    expect(reply.locator(".badge")).to_contain_text("Would abstain")
