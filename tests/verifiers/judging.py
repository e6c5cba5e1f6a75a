"""A server whose model judges as a test tells it to."""

import json

from backends.remote.fake_server import FakeServer, choice, completion

from glibguard import Verifier
from glibguard.verifiers.exam import PAPER


def ruling(basis="supported", *quotes, working=(), reason=""):
    """`quotes` are pairs of a source and its words."""
    quoted = [{"source": source, "text": text} for source, text in quotes]
    return {"quotes": quoted, "working": list(working), "reason": reason, "basis": basis}


def literally(piece, data):
    """Supports just the sentences that a passage holds, and knows the exam's answers."""
    if [passage["text"] for passage in data["passages"]] == PAPER["passages"]:
        sound = PAPER["reply"][piece["piece"] - 1][0] == "sound"
        return ruling("supported", ("1", "hire terms")) if sound else ruling("contradicted")
    holding = [(passage["source"], piece["text"]) for passage in data["passages"] if piece["text"] in passage["text"]]
    return ruling("supported", *holding) if holding else ruling("unsupported")


class JudgingServer(FakeServer):
    """`judge` rules on a piece. `instead` may give a whole reply to a verifier's request in its place."""

    def __init__(self):
        super().__init__()
        self.judge, self.instead, self.draft_text = literally, lambda body: None, "Paris."
        #: The bodies of the verifier's requests, and the data in each.
        self.bodies, self.data = [], []
        self.other = self._other

    @property
    def exams(self):
        return sum(data["conversation"][0]["content"] == PAPER["question"] for data in self.data)

    def verifier(self, **settings):
        return Verifier.from_server(self.url, **settings)

    def _other(self, body):
        if not body["messages"][-1]["content"].startswith('{"passages"'):
            return completion(*[choice(self.draft_text, None)] * body.get("n", 1))
        self.bodies.append(body)
        self.data.append(data := json.loads(body["messages"][-1]["content"]))
        verdicts = [{"piece": piece["piece"], **self.judge(piece, data)} for piece in data["pieces"]]
        return self.instead(body) or completion(choice(json.dumps({"verdicts": verdicts}), None))
