import pytest
from scripted import SMOL

from glibguard import GuardedGenerator
from glibguard.verifiers.local import LocalReader
from glibguard.verifiers.verification import Verification


@pytest.fixture(scope="session")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL, padding_side="left")


@pytest.fixture(scope="session")
def model():
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(SMOL, dtype="float32")


@pytest.fixture(scope="session")
def guard(model, tokenizer):
    return GuardedGenerator(model, tokenizer)


@pytest.fixture(scope="module")
def every_piece_is_a_claim():
    """Spares the verifier's model from telling which pieces assert something. It still reads passages."""
    read = LocalReader.read

    def read_or_skip(self, request, pieces):
        return read(self, request, pieces) if request.turn.sources else [Verification({}) for _ in pieces]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalReader, "read", read_or_skip)
        yield
