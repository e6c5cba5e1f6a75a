import pytest
from scripted import SMOL

from glibguard import GuardedGenerator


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
