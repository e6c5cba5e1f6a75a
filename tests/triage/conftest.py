import pytest

from glibguard.triage import EmbeddingTriage


@pytest.fixture(scope="session")
def triage():
    return EmbeddingTriage()
