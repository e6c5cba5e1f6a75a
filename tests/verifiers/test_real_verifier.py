"""The protocol on a real server, whose SmolLM2-135M is too small to verify. `make test-verifier` starts it."""

import os

import pytest
from scripted import SMOL, FixedTriage

from glibguard import GuardedGenerator, Verifier
from glibguard.backends.remote import RemoteBackend
from glibguard.errors import JudgeError
from glibguard.judges import LexicalJudge

URL = os.environ.get("GLIBGUARD_TEST_SERVER")
TURN = ("What does a return cost?", "Returns cost $99.", "Returns cost $15.")

pytestmark = pytest.mark.skipif(
    os.environ.get("GLIBGUARD_TEST_SERVER_KIND") != "llama.cpp", reason="needs llama.cpp: run make test-verifier"
)


@pytest.fixture
def written(monkeypatch):
    """What the server writes under the verifier's schema."""
    drafts, draft = [], RemoteBackend.draft

    def kept(backend, request, *sampler):
        made = draft(backend, request, *sampler)
        drafts.extend([made] * ("response_format" in request.decoding.extra and not sampler))
        return made

    monkeypatch.setattr(RemoteBackend, "draft", kept)
    return drafts


def test_the_server_holds_its_model_to_the_schema_and_a_wrong_number_does_not_pass(written):
    try:
        verdict = Verifier.from_server(URL, timeout=600).check(*TURN)
    except JudgeError as error:
        assert "Use a stronger one" in str(error)
    else:
        assert (verdict.verifier, verdict.action == "answer") == (SMOL, False)
    assert "".join(written[0].text.split()).startswith('{"verdicts":[{"piece":')


def test_a_small_model_fails_the_exam(written):
    guard = GuardedGenerator.from_server(URL, timeout=600, judge=LexicalJudge(), triage=FixedTriage())
    assert guard.check(*TURN).verifier == Verifier().name
    assert not guard.checker.verifier.may_ask_server
    assert len(written) == 1
