import pytest
from verifiers.judging import JudgingServer


@pytest.fixture
def server():
    fake = JudgingServer()
    yield fake
    fake.close()
