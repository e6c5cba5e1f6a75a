"""An OpenAI-compatible server on loopback that says what a test tells it to, for faults and exact arithmetic."""

import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from scripted import FixedTriage

from glibguard import GuardedGenerator
from glibguard.backends.remote import RemoteBackend
from glibguard.judges import LexicalJudge
from glibguard.turn.request import Request

QUESTION = "What is the capital of France?"


def entry(token, value=-0.1, others=()):
    """A token's entry. It may be given as bytes, which need not be whole characters."""
    raw = token if isinstance(token, bytes) else token.encode()
    shown = {"token": raw.decode(errors="backslashreplace"), "bytes": list(raw)}
    return {**shown, "logprob": value, "top_logprobs": [{**shown, "logprob": v} for v in (value, *others)]}


def entries(text, value=-0.1, others=()):
    return [entry(token, value, others) for token in re.findall(r"\s*(?:\w+|[^\w\s])|\s+", text)]


def choice(content, tokens=..., finish="stop", **message):
    tokens = entries(content) if tokens is ... else tokens
    logprobs = None if tokens is None else {"content": tokens}
    return {"message": {"content": content, **message}, "logprobs": logprobs, "finish_reason": finish}


def completion(*choices):
    return {"choices": [{"index": i, **each} for i, each in enumerate(choices)], "usage": {"prompt_tokens": 9}}


def event(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def chunk(tokens=None, finish=None, **delta):
    return event({"choices": [{"index": 0, "delta": delta, "logprobs": {"content": tokens}, "finish_reason": finish}]})


@dataclass
class Raw:
    """A reply as it goes on the wire. `parts` may be a generator that takes its time."""

    parts: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def error(status, message="no", headers=None, **more):
    body = json.dumps({"error": {"message": message, **more}}).encode()
    return Raw([body], status, {"retry-after-ms": "1", **(headers or {})})


class FakeServer(ThreadingHTTPServer):
    """`answer` replies to `QUESTION`, and `other` to the back end's probes. `refuse` may turn either down."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.models = [{"id": "fake"}]
        self.answer = completion(choice("Paris."))
        self.other = lambda body: completion(*(choice(f"word {i}") for i in range(body.get("n", 1))))
        self.refuse = lambda body: None
        #: What answers on other paths than OpenAI's, given the body.
        self.routes = {}
        #: The bodies that asked `QUESTION`, and the headers and path of every request.
        self.asked, self.headers, self.paths = [], [], []
        self.hung_up, self.closing = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def drip(self, *first):
        """These parts, and then a space now and again for ever."""
        yield from first
        while not self.closing.wait(0.02):
            yield b" "

    def backend(self, **options):
        return RemoteBackend(self.url, **options)

    def draft(self, **options):
        return self.backend().draft(Request.build(QUESTION, **options))

    def guard(self, backend=None, **settings):
        return GuardedGenerator(backend or self.backend(), judge=LexicalJudge(), triage=FixedTriage(), **settings)

    def reply(self, path, body):
        if path in self.routes:
            return self.routes[path](body)
        if path == "/api/chat":
            return error(404)
        if body is None:
            return self.models if isinstance(self.models, Raw) else {"data": self.models}
        asked = any(message["content"] == QUESTION for message in body.get("messages", ()))
        self.asked += [body] * asked
        script = self.answer if asked else self.other
        return self.refuse(body) or (script(body) if callable(script) else script)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(None)

    def do_POST(self):
        self._send(json.loads(self.rfile.read(int(self.headers["content-length"]))))

    def _send(self, body):
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        self.server.paths.append(self.path)
        reply = self.server.reply(self.path, body)
        reply = reply if isinstance(reply, Raw) else Raw([json.dumps(reply).encode()])
        with suppress(OSError):
            self.send_response(reply.status)
            for name, value in {"content-type": "application/json", **reply.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            for part in reply.parts:
                self.wfile.write(part)
            return
        self.server.hung_up.set()

    def log_message(self, *args):
        pass
