"""A cancelled request starts no further long pass on a local model."""

import pytest
from models import tiny

from glibguard.backends.driver import Task, draft_only, run
from glibguard.backends.local.backend import LocalBackend
from glibguard.errors import RequestCancelledError
from glibguard.turn.request import Request


@pytest.mark.parametrize(("question_words", "answer_words"), [(1100, 1), (1, 300)], ids=["prompts", "answers"])
def test_checks_that_are_cancelled_in_the_first_pass_get_no_other(tokenizer, question_words, answer_words):
    model, passes = tiny(), []
    requests = [Request.for_answer(" why" * question_words, f"{i}" + " so" * answer_words) for i in range(3)]

    def cancel_all(*_):
        passes.append(None)
        for request in requests:
            request.cancelled.set()

    model.lm_head.register_forward_pre_hook(cancel_all)
    tasks = [Task(request, draft_only) for request in requests]
    run(LocalBackend(model, tokenizer), tasks)
    assert [type(task.outcome) for task in tasks] == [RequestCancelledError] * 3
    assert len(passes) == 1
