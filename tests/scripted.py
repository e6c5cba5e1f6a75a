"""A back end that says what a test tells it to, for faults and exact arithmetic. It needs no torch."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from glibguard import GuardedGenerator, Trace
from glibguard.judges import LexicalJudge
from glibguard.turn.generation import FinishReason, Generation
from glibguard.turn.sampling import SampleRequest
from glibguard.turn.trace import COLUMNS

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def written(text, surprisal=0.0, *, finish=FinishReason.STOP, starts_thinking=False):
    """A generation with a token for each word. `surprisal` is every token's -logprob, or maps words to theirs."""
    tokens = re.findall(r"\s*(?:\w+|[^\w\s])|\s+", text)
    costs = [surprisal.get(token.strip(), 0.0) if isinstance(surprisal, dict) else surprisal for token in tokens]
    lse = np.full(len(tokens) + 1, 20.0)
    trace = Trace.from_logits(range(len(tokens)), lse[:-1] - costs, lse, costs, tokens)
    return Generation(text, trace, finish, prompt_tokens=7, starts_thinking=starts_thinking)


@dataclass
class ScriptedBackend:
    """`draft` is a generation, an exception to raise, or a function from a request to either. Samples are cycled.

    `branches(request, fork, number)` gives a sample, as text or a generation. Without it the back end cannot branch.
    """

    draft: object
    samples: list = field(default_factory=list)
    batch_size: int = 16
    concurrency: int = 1
    device: str | None = None
    identity: dict = field(
        default_factory=lambda: {
            "model": "scripted",
            "adapter": "none",
            "quantisation": "none",
            "template": "none",
            "signals": ",".join(COLUMNS),
        }
    )
    branches: object = None
    #: Whether a monitor is given the tokens of a draft that is not streamed, as a local model gives them.
    monitored: bool = False
    #: Every batch of requests that was opened, every wave that was drawn, and every `Branches` asked for.
    batches: list = field(default_factory=list)
    waves: list = field(default_factory=list)
    asked: list = field(default_factory=list)

    def open(self, requests):
        self.batches.append(requests)
        return _Session(self, requests)


@dataclass
class _Session:
    backend: ScriptedBackend
    requests: list

    def run(self, on_written, arrivals=None):
        for i, request in enumerate(self.requests):
            sampling = on_written(i, self._draft(i, request))
            while sampling:
                sampling = on_written(i, self._answer(i, sampling))

    def _answer(self, i, sampling):
        backend, request = self.backend, self.requests[i]
        if isinstance(sampling, SampleRequest):
            backend.waves.append(sampling)
            return [self._sample(i, sampling, n) for n in range(sampling.start, sampling.start + sampling.count)]
        backend.asked.append(sampling)
        return [
            _drawn(backend.branches(request, fork, n), SampleRequest(n, 1, fork.max_new_tokens, fork.enough))
            for fork in (sampling.forks if backend.branches else ())
            for n in range(fork.start, fork.start + fork.count)
        ]

    def _draft(self, i, request):
        draft = self.backend.draft(request) if callable(self.backend.draft) else self.backend.draft
        if isinstance(draft, Exception):
            raise draft
        trace, monitor = draft.trace, request.monitor
        for at, token in enumerate(trace.tokens if request.on_token or self.backend.monitored else ()):
            one = Trace(tokens=(token,), **{name: getattr(trace, name)[at : at + 1] for name in trace.signals})
            request.report(at, Generation(token, one, starts_thinking=draft.starts_thinking))
            while monitor and monitor.wanted:
                monitor.give(self._answer(i, monitor.wanted))
            if monitor and monitor.stopped:
                return replace(draft, text="".join(trace.tokens[: at + 1]), trace=trace.head(at + 1))
        return draft

    def _sample(self, i, wave, number):
        samples = self.backend.samples
        samples = samples(self.requests[i]) if callable(samples) else samples
        return _drawn(samples[number % len(samples)], wave)


def _drawn(sample, wave):
    return wave.shorten(written(sample, 0.5) if isinstance(sample, str) else sample)


@dataclass
class FixedTriage:
    checks: bool = True

    def needs_check(self, turn):
        return self.checks


def scripted_guard(draft, samples=("Something else.",), *, branches=None, monitored=False, **settings):
    """A guard over a script that loads no model. It checks every turn unless given another `triage`."""
    backend = ScriptedBackend(
        written(draft) if isinstance(draft, str) else draft,
        samples,
        branches=branches,
        monitored=monitored,
    )
    return GuardedGenerator(backend, **{"judge": LexicalJudge(), "triage": FixedTriage(), **settings})


class Credulous:
    """A classifier that finds everything entailed."""

    def probabilities(self, pairs):
        return [(1.0, 0.0)] * len(pairs)


class Literal:
    """A verifier's classifier for which a passage supports just the sentences that it contains."""

    def probabilities(self, pairs):
        return [(1.0, 0.0) if claim.rpartition("? ")[2] in passage else (0.0, 1.0) for passage, claim in pairs]
