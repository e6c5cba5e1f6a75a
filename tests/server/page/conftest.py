"""The chat page in headless Chromium, at a laptop's size and a phone's, on a real server with a scripted model."""

import os
import shutil
import threading
from dataclasses import dataclass, replace
from functools import cache

import pytest
from playwright.sync_api import Page, expect, sync_playwright
from scripted import Literal, ScriptedBackend, written

from glibguard import GhostGuard, GuardedGenerator, Verifier
from glibguard.judges import LexicalJudge

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
SIZES = {
    "laptop": {"viewport": {"width": 1280, "height": 720}},
    "phone": {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True},
}
# The first reply waits for the verifier's models to load.
expect.set_options(timeout=60_000)


class Model(ScriptedBackend):
    """It waits after writing a "…" until it is told to go on, or the request is cancelled."""

    def __init__(self, drafts, samples):
        drafts = {asked: written(draft) if isinstance(draft, str) else draft for asked, draft in drafts.items()}
        super().__init__(lambda request: drafts[request.turn.message], samples)
        self.drafts, self.go_on = drafts, threading.Semaphore(0)

    def open(self, requests):
        return super().open([self._paced(request) for request in requests])

    def _paced(self, request):
        def on_token(position, token):
            request.on_token(position, token)
            while "…" in token.text and not request.cancelled.is_set() and not self.go_on.acquire(timeout=0.01):
                pass

        return replace(request, on_token=on_token) if request.on_token else request

    @property
    def heard(self):
        """The messages of the last request."""
        return [message["content"] for message in self.batches[-1][0].messages]


class NeverWeekly(Literal):
    """Every passage contradicts a claim with "weekly" in it."""

    def probabilities(self, pairs):
        literal = zip(pairs, super().probabilities(pairs), strict=True)
        return [(0, 0, 1) if "weekly" in claim else (*scores, 0) for (_, claim), scores in literal]


class AllButStories:
    """A triage under which a story streams token by token."""

    def needs_check(self, turn):
        return "story" not in turn.message


@dataclass
class Chat:
    page: Page
    model: Model
    served: object

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def start(self, text):
        """Type where the focus is, and press Enter."""
        count = self.page.locator(".reply").count()
        self.page.keyboard.insert_text(text)
        self.page.keyboard.press("Enter")
        return self.page.locator(".reply").nth(count)

    def say(self, text):
        reply = self.start(text)
        expect(reply).to_have_attribute("aria-busy", "false")
        return reply

    def attach(self, files):
        """Choose files by name and content, and wait until the server has read them."""
        self.button("Add a document").click()
        with self.page.expect_file_chooser() as choosing:
            self.button("Choose files…").click()
        choosing.value.set_files([{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()])
        expect(self.page.locator("dialog")).to_be_hidden()
        expect(self.page.locator(".busy")).to_have_count(0)

    def paste(self, name, text):
        self.button("Add a document").click()
        self.page.get_by_label("Name").fill(name)
        self.page.get_by_label("Text", exact=True).fill(text)
        self.button("Save").click()


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        # Chromium's sandbox cannot start as root. Without it, Playwright passes --no-sandbox.
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, chromium_sandbox=os.geteuid() != 0, args=["--disable-gpu"]
        )


@pytest.fixture(scope="module")
def tab(browser):
    """Gives the one tab of each size. To open one takes longer than most tests do."""
    return cache(lambda size: browser.new_page(**SIZES[size]))


@pytest.fixture(params=["phone", pytest.param("laptop", marks=pytest.mark.slow)])
def size(request):
    return request.param


@pytest.fixture
def visit(tab, serve, size):
    """Opens the page. At the end it must have raised no error, stayed on its server and kept to the screen's width."""
    page, errors, fetched = tab(size), [], []

    def visit(drafts, samples=("Mark Twain.",), *, policy=None, fallback=None, through=lambda url: url, **settings):
        model = Model(drafts, samples)
        parts = {"judge": LexicalJudge(), "triage": AllButStories(), "verifier": Verifier(NeverWeekly())}
        served = serve(GuardedGenerator(model, policy=policy or GhostGuard(), fallback=fallback, **parts), **settings)
        url = through(served.url)
        # An earlier test's server may have had this port.
        page.goto(f"{url}/chat.css")
        page.evaluate("sessionStorage.clear()")
        page.goto(url)
        if "api_key" not in settings:
            expect(page.locator("#model")).to_contain_text("scripted")
        return Chat(page, model, served)

    listeners = {
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: "Security Policy" in message.text and errors.append(message.text),
        "request": lambda request: fetched.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield visit
    url, widths = page.url, page.evaluate("[...document.querySelectorAll('html, main')].map(box => box.scrollWidth)")
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    page.unroute_all()
    # Leaving ends any request that the server would wait for.
    page.goto("about:blank")
    assert widths == [SIZES[size]["viewport"]["width"]] * 2
    assert [other for other in fetched if not other.startswith(url)] == []
    assert errors == []
