"""A team of OpenMP threads that is left idle slows every model in the process."""

import time

import psutil
import pytest
import torch
from models import draft_of
from threadpoolctl import ThreadpoolController

from glibguard import GuardedGenerator, Verifier
from glibguard.models.hardware import release_threads
from glibguard.turn.request import Request

pytestmark = pytest.mark.skipif(not ThreadpoolController().select(prefix="libgomp"), reason="needs GNU OpenMP")

CALLS = {
    "wrapping a model": lambda guard: GuardedGenerator(guard.backend.model, guard.backend.codec.tokenizer),
    "a draft alone": lambda guard: draft_of(guard.backend, Request.build("Who wrote Emma?", max_new_tokens=2)),
    "ask": lambda guard: guard.ask("Who wrote Emma?", max_new_tokens=2),
    "stream": lambda guard: list(guard.stream("Who wrote Emma?", max_new_tokens=2)),
    "the verifier": lambda _: Verifier().check("When do you shut?", "At a quarter to six.", "We shut at 5:45."),
}


def running():
    return {thread.id for thread in psutil.Process().threads()}


@pytest.fixture
def team():
    """The ids of the threads that this one has just started, to help it with a sum."""
    count = torch.get_num_threads()
    torch.set_num_threads(2)
    release_threads()
    before = running()
    torch.ones(1_000_000).sum()
    yield running() - before
    torch.set_num_threads(count)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_caller_is_left_with_no_team_and_with_its_limit(guard, team, call):
    assert team
    call(guard)
    # The system lists a thread for a moment after it has ended.
    time.sleep(0.1)
    assert team.isdisjoint(running())
    assert torch.get_num_threads() == 2
