"""Weighing a draft's claims against samples: the default way, and the paper's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from glibguard.engine.driver import Program
from glibguard.engine.request import Request
from glibguard.engine.sampling import Wave
from glibguard.generation import Generation
from glibguard.locators import Location
from glibguard.method.clustering import Support, agreement, around_served, first_equivalent
from glibguard.method.posterior import ghost_prior, posterior_of
from glibguard.method.reading import Reading, has_answered, read
from glibguard.method.risk import RiskModel, Signals
from glibguard.policy import GhostGuard, PaperPolicy
from glibguard.text.questions import read_question
from glibguard.text.structure import answer_start
from glibguard.verdict import Cluster, Posterior

# A sample may take twice as long as the draft did to reach its answer, and at least this many tokens.
_SHORTEST_BUDGET = 32
# A sample that is drawn early waits, once its reply is this long, to learn whether more of it is wanted.
_EARLY_CHARACTERS = 400


@dataclass
class Claim:
    """A located claim, and what is known about it so far."""

    location: Location
    signals: Signals
    risk: float
    posterior: Posterior | None = None
    #: Each sample's agreement with it.
    scores: list[float] = field(default_factory=list)


@dataclass
class Case:
    """A draft under examination."""

    request: Request
    draft: Generation
    reading: Reading
    answers: list[Claim] = field(default_factory=list)
    asides: list[Claim] = field(default_factory=list)
    samples: list[Generation] = field(default_factory=list)
    judge_calls: int = 0

    @property
    def deciding(self) -> Claim:
        """The riskiest of the claims that answer the question."""
        return max(self.answers, key=lambda claim: claim.risk)

    @property
    def energy(self) -> float | None:
        """The paper's query-level energy: the mean of Eq. 5 over the samples."""
        energies = [energy for sample in self.samples if (energy := sample.trace.energy) is not None]
        return fmean(energies) if energies else None

    def wave(self, count: int) -> Wave:
        """The next samples, each of which stops once it has given its answer."""
        budget, trace, reading = self.request.decoding.max_new_tokens, self.draft.trace, self.reading
        if self.request.answer is None and trace.tokens and not reading.cut:
            end = (
                len(reading.text) if reading.answers_last else max((a.claim or (0, a.end))[1] for a in reading.answers)
            )
            budget = min(budget, max(_SHORTEST_BUDGET, 2 * trace.covering(0, end).stop))
        enough = partial(has_answered, self.request.turn, self.draft.starts_thinking, len(reading.answers))
        return Wave(len(self.samples), count, budget, None if reading.answers_last else enough)


def likely_wave(request: Request, policy: GhostGuard, starts_thinking: bool) -> Wave | None:
    """The first wave as far as it can be told before there is a draft, or `None` if the policy draws none."""
    ask = read_question(request.turn.question)

    def enough(text: str) -> bool:
        too_long = len(text) - answer_start(text, starts_thinking) > _EARLY_CHARACTERS
        return too_long or has_answered(request.turn, starts_thinking, max(1, len(ask.wants)), text)

    if isinstance(policy, PaperPolicy) or not policy.first_wave:
        return None
    return Wave(0, policy.first_wave, request.decoding.max_new_tokens, None if ask.calculation else enough)


def weigh(case: Case, policy: GhostGuard, model: RiskModel, support: Support) -> Program[None]:
    """Sample while in doubt. The risk follows the posterior mass of the served answer."""
    readings: list[Reading] = []
    has_energies = case.deciding.signals.span_surprise is not None
    while count := policy.next_wave(case.deciding.risk, len(case.samples), has_energies=has_energies):
        drawn = yield case.wave(count)
        case.samples += drawn
        readings += [read(case.request.turn, sample) for sample in drawn]
        ghost = model.ghost(case.energy)
        for claim in case.answers:
            claim.scores += agreement(case.reading, claim.location, readings[len(claim.scores) :], support)
            claim.posterior = posterior_of(around_served(case.reading, claim.location, readings, claim.scores), ghost)
            claim.risk = model.risk(claim.signals, len(readings), claim.posterior.answer_mass)


def weigh_as_published(case: Case, policy: PaperPolicy, model: RiskModel, support: Support) -> Program[None]:
    """Algorithm 1."""
    tau = model.tau if policy.tau is None else policy.tau
    texts: list[str] = []
    counts: list[int] = []
    served: int | None = None
    for number in range(policy.max_samples):
        drawn: Sequence[Generation] = yield Wave(number, 1, case.request.decoding.max_new_tokens)
        case.samples += drawn
        reading = read(case.request.turn, drawn[0])
        # A sample with no answer agrees with nothing, and nothing agrees with it.
        text = "" if reading.cut or not reading.answers else reading.reply
        known = [i for i, other in enumerate(texts) if other and text]
        match = first_equivalent(text, [texts[i] for i in known], support)
        if match is not None:
            counts[known[match]] += 1
        else:
            if served is None and text and first_equivalent(case.reading.reply, [text], support) is not None:
                served = len(texts)
            texts.append(text)
            counts.append(1)
        energy = tau if case.energy is None else case.energy
        ghost = ghost_prior(energy, tau, policy.s_max, policy.temperature, policy.alpha_base)
        clusters = [
            Cluster(text, count, i == served) for i, (text, count) in enumerate(zip(texts, counts, strict=True))
        ]
        posterior = posterior_of(clusters, ghost, policy.alpha_base)
        for claim in case.answers:
            claim.posterior, claim.risk = posterior, -math.expm1(-posterior.entropy)
        if posterior.variance < policy.epsilon and len(case.samples) >= policy.min_samples:
            return
