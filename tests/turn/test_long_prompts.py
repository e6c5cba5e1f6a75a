"""A prompt of the most characters that are allowed."""

import pytest
from models import tiny
from scripted import scripted_guard

from glibguard import GuardedGenerator, InputError
from glibguard.turn.messages import MAX_CHARACTERS

DIGITS = "1" * MAX_CHARACTERS


def test_it_is_refused_for_the_context_window_before_triage_reads_it(tokenizer):
    class Unused:
        def needs_check(self, turn):
            pytest.fail("Triage read a prompt that the model cannot hold.")

    with pytest.raises(InputError, match="context window holds 2,048"):
        GuardedGenerator(tiny(), tokenizer, triage=Unused()).ask(DIGITS)


def test_its_digits_do_not_overflow_where_the_model_can_hold_it():
    assert scripted_guard("It is 12.", ["It is 12."]).ask(DIGITS).text == "It is 12."
