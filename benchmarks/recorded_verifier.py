"""Measures a strong verifier that cannot be called: records the product's requests, and replays answers to them.

    python benchmarks/recorded_verifier.py FOLDER benchmarks/verifier.py real_documents.jsonl --half held-out
    python benchmarks/recorded_verifier.py FOLDER --exam

It serves on loopback while the script runs with `--server URL`. Each request is written to FOLDER/requests/HASH.json,
and answered with the text of FOLDER/answers/HASH.json. Where there is no answer yet it finds no claim in any piece,
and exits with status 1: the results of such a run mean nothing.
"""

import hashlib
import json
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from glibguard import Verifier
from glibguard.verifiers.exam import passes


class Recorder(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.answers = folder / "requests", folder / "answers"
        self.asked, self.unanswered = set(), set()
        for path in (self.requests, self.answers):
            path.mkdir(parents=True, exist_ok=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def content(self, body):
        if "response_format" not in body:
            return "This is no verification, but a probe of what the server takes."
        name = hashlib.sha256(json.dumps(body["messages"]).encode()).hexdigest()[:16] + ".json"
        (self.requests / name).write_text(json.dumps(body, indent=1, ensure_ascii=False), encoding="utf-8")
        self.asked.add(name)
        if (self.answers / name).exists():
            return (self.answers / name).read_text(encoding="utf-8")
        self.unanswered.add(name)
        blank = {"quotes": [], "working": [], "reason": "", "basis": "no_claim"}
        pieces = json.loads(body["messages"][-1]["content"])["pieces"]
        return json.dumps({"verdicts": [{"piece": piece["piece"], **blank} for piece in pieces]})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({"data": [{"id": "replay"}]})

    def do_POST(self):
        content = self.server.content(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.reply({"choices": [{"index": 0, "message": {"content": content}, "finish_reason": "stop"}]})

    def reply(self, data):
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    def log_message(self, *args):
        pass


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    server, command = Recorder(Path(sys.argv[1])), sys.argv[2:]
    if command == ["--exam"]:
        reader = Verifier.from_server(server.url).checker.verifier.reader
        print("The exam is", "passed." if passes(reader, threading.Event()) else "failed.")
    else:
        sys.argv = [*command, "--server", server.url]
        runpy.run_path(command[0], run_name="__main__")
    print(f"{len(server.asked)} requests, of which {len(server.unanswered)} have no answer.")
    sys.exit(bool(server.unanswered))
