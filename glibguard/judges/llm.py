"""Asking an instruct model whether two answers agree."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glibguard.backends.instruct import InstructModel
from glibguard.errors import JudgeError
from glibguard.judges.base import Pair
from glibguard.judges.excerpts import around_answer, asking_part
from glibguard.turn.request import Request

_TASK = "Question: {}\nFirst reply: {}\nSecond reply: {}\nDo both replies give the same answer? Say Yes or No."


class LLMJudge:
    """The probability of "Yes" against "No" from `model`: a name, a guard, or a loaded model with `tokenizer`."""

    def __init__(self, model: Any, tokenizer: Any = None) -> None:
        self._model = InstructModel(model, tokenizer)

    @property
    def name(self) -> str:
        """What calibrations record."""
        return f"llm:{self._model.name}"

    def support(self, question: str, pairs: Sequence[Pair]) -> Sequence[float]:
        distinct = list(dict.fromkeys(pairs))
        requests = []
        for pair in distinct:
            # On one line each, replies cannot pose as part of the task.
            parts = (asking_part(question), *(around_answer(question, text) for text in pair))
            task = _TASK.format(*(" ".join(part.split()) for part in parts))
            request = Request.build(task, chat_template_kwargs={"enable_thinking": False})
            requests += [replace(request, answer="Yes"), replace(request, answer="No")]
        totals = []
        for scored in self._model.run(requests):
            if scored.trace.logprob is None:
                raise JudgeError(f"The judge {self._model.name} cannot score a given text. Use a local model.")
            totals.append(scored.trace.logprob.sum())
        support = {
            pair: float(np.exp(totals[2 * i] - np.logaddexp(*totals[2 * i : 2 * i + 2])))
            for i, pair in enumerate(distinct)
        }
        return [support[pair] for pair in pairs]
