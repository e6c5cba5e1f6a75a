"""Stopping, failing, scrolling and unlocking the chat page."""

import select
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from scripted import written

from glibguard import BackendError
from glibguard.turn.generation import FinishReason

SLOW = {"A story": "Once upon a time… the end.", "Another story": "No."}


class Relay(socketserver.ThreadingTCPServer):
    """Stands before the server. While it is `dead` it drops every connection, as a server that was killed does."""

    daemon_threads, dead = True, False

    def before(self, url):
        self.port = urlsplit(url).port
        return f"http://127.0.0.1:{self.server_address[1]}"

    def finish_request(self, client, _):
        with socket.create_connection(("127.0.0.1", self.port)) as server, suppress(ConnectionError):
            other = {client: server, server: client}
            while True:
                ready = select.select(list(other), [], [], 0.02)[0]
                if self.dead:
                    return
                for source in ready:
                    if not (data := source.recv(2**16)):
                        return
                    other[source].sendall(data)


@pytest.fixture
def relay():
    with Relay(("127.0.0.1", 0), None) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        yield relay
        relay.shutdown()


def test_a_stopped_or_reloaded_reply_keeps_its_text_and_its_place(visit):
    chat = visit(SLOW)
    reply = chat.page.locator(".reply").first
    chat.page.get_by_label("Message").fill("A story")
    chat.button("Send").dblclick()
    expect(reply).to_have_text("Once upon a time…Writing…")
    chat.page.get_by_label("Message").fill("Another story")
    chat.button("Stop").dblclick()
    expect(chat.page.locator(".reply")).to_have_text(["Once upon a time…StoppedThis text has no verdict.Retry"])
    chat.served.wait_for(1, "glibguard_requests_total", status="499")

    chat.button("Retry").click()
    expect(reply).to_have_text("Once upon a time…Writing…")
    chat.button("Add a document").click()
    chat.page.keyboard.press("Escape")
    expect(reply).to_have_attribute("aria-busy", "true")
    chat.page.locator("h1").click()
    chat.page.keyboard.press("Escape")
    expect(reply.locator(".badge")).to_have_text("Stopped")

    chat.button("Retry").click()
    expect(reply).to_have_text("Once upon a time…Writing…")
    chat.page.reload()
    expect(reply).to_contain_text("Once upon a time…InterruptedThe page was reloaded")
    chat.page.get_by_label("Message").clear()
    chat.say("Another story")
    assert chat.model.heard == ["A story", "Once upon a time…", "Another story"]


def test_when_the_server_dies_the_text_stays_and_retry_works(visit, relay):
    chat = visit(SLOW, through=relay.before)
    reply = chat.start("A story")
    expect(reply).to_have_text("Once upon a time…Writing…")
    relay.dead = True
    expect(reply).to_contain_text("Once upon a time…InterruptedThe connection to the server was lost")
    chat.button("Retry").click()
    expect(reply).to_contain_text("Once upon a time…InterruptedThe server cannot be reached.")
    expect(chat.say("Another story")).to_contain_text("The server cannot be reached.")
    relay.dead = False
    chat.button("Retry").click()
    expect(chat.page.locator(".text")).to_have_text(["Once upon a time…", "No."])
    assert chat.model.heard == ["A story", "Once upon a time…", "Another story"]


@pytest.mark.parametrize("size", ["phone"], indirect=True)
def test_what_each_failure_leaves_in_the_conversation(visit):
    filtered = written("Zorblax said… more", finish=FinishReason.CONTENT_FILTER)
    chat = visit({**SLOW, "Broken?": BackendError("Down."), "A rude story": filtered}, max_body_bytes=2000)
    expect(chat.say("Broken?")).to_contain_text("The model failed")
    expect(chat.say("long " * 500)).to_contain_text("Shorten it.This message is left out of the conversation.")
    reply = chat.start("A rude story")
    expect(reply).to_contain_text("Zorblax")
    chat.model.go_on.release()
    expect(reply).not_to_contain_text("Zorblax")
    chat.page.evaluate("sessionStorage.clear(); sessionStorage.full = 'x'.repeat(5 * 2 ** 20 - 100)")
    chat.say("Another story")
    expect(chat.page.get_by_role("alert")).to_contain_text("a reload will lose it")
    assert chat.model.heard == ["Broken?", "[no reply]", "A rude story", "[no reply]", "Another story"]


def test_a_stream_is_followed_until_the_reader_scrolls_up(visit):
    lines = "Line\n\n" * 25
    chat = visit({"A story": f"{lines}first…\n\n{lines}second…\n\n{lines}third"})
    main = chat.page.locator("main")
    expect(chat.start("A story").get_by_text("first…")).to_be_in_viewport()
    main.hover()
    chat.page.mouse.wheel(0, -5000)
    expect(main).to_have_js_property("scrollTop", 0)
    chat.model.go_on.release()
    expect(main).to_contain_text("second…")
    assert main.evaluate("box => box.scrollTop") == 0

    main.evaluate("box => box.scrollTop = box.scrollHeight")
    chat.model.go_on.release()
    expect(main.get_by_text("Not checked")).to_be_in_viewport()

    chat.page.get_by_label("Message").fill(f"https://example.org/{'a' * 300}")
    expect(chat.button("Send")).to_be_in_viewport(ratio=1)


def test_the_key_is_asked_for_and_lasts_as_long_as_the_tab(visit):
    chat = visit(SLOW, api_key="sesame")
    page, form = chat.page, chat.page.locator("#unlock")
    for wrong in ("wrong", "鍵"):
        page.get_by_label("API key").fill(wrong)
        page.locator("#wrong-key").evaluate("line => line.replaceChildren()")
        page.keyboard.press("Enter")
        expect(form.get_by_role("alert")).to_contain_text("Wrong key")
    page.get_by_label("API key").fill(" sesame ")
    page.keyboard.press("Enter")
    expect(page.locator("#model")).to_have_text("scripted")
    expect(page.get_by_text("Wrong key")).to_be_hidden()

    page.reload()
    expect(page.locator("#model")).to_have_text("scripted")
    expect(chat.say("Another story").locator(".text")).to_have_text("No.")
    assert page.context.storage_state() == {"cookies": [], "origins": []}
