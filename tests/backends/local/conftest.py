import pytest


@pytest.fixture(autouse=True)
def without_the_verifiers_model(every_piece_is_a_claim):
    """A random model's words assert nothing, and would get no samples."""
