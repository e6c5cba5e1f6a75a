"""Weighing a draft's answer against whole samples, while it is in doubt."""

from dataclasses import replace
from functools import partial

from glibguard.features.clustering import agreement, around_served
from glibguard.features.replies import ParsedReply, has_answered, read
from glibguard.features.state import Authority, CheckState, ScoredClaim, ScoredSpan, mean_energy
from glibguard.policy import GhostGuard
from glibguard.risk.posterior import posterior_of
from glibguard.text.questions import read_question
from glibguard.text.structure import answer_start
from glibguard.turn.request import Request
from glibguard.turn.sampling import Program, SampleRequest

# A sample may take twice as long as the draft did to reach its answer, and at least this many tokens.
_SHORTEST_BUDGET = 32
# A sample that is drawn early waits, once its reply is this long, to learn whether more of it is wanted.
_EARLY_CHARACTERS = 400


def answering_wave(state: CheckState, count: int) -> SampleRequest:
    """The next samples, each of which stops once it has given its answer."""
    budget, trace, parsed = state.request.decoding.max_new_tokens, state.draft.trace, state.parsed
    if state.request.answer is None and trace.tokens and not parsed.cut:
        end = len(parsed.text) if parsed.answers_last else max((a.claim or (0, a.end))[1] for a in parsed.answers)
        budget = min(budget, max(_SHORTEST_BUDGET, 2 * trace.covering(0, end).stop))
    enough = partial(has_answered, state.request.turn, state.draft.starts_thinking, len(parsed.answers))
    return SampleRequest(len(state.samples), count, budget, None if parsed.answers_last else enough)


def early_wave(request: Request, count: int, starts_thinking: bool) -> SampleRequest | None:
    """The first wave as far as it can be told before there is a draft, or `None` if there is unlikely to be one."""
    ask = read_question(request.turn.question)

    def enough(text: str) -> bool:
        too_long = len(text) - answer_start(text, starts_thinking) > _EARLY_CHARACTERS
        return too_long or has_answered(request.turn, starts_thinking, max(1, len(ask.wants)), text)

    if not count or ask.free or request.turn.context is not None:
        return None
    return SampleRequest(0, count, request.decoding.max_new_tokens, None if ask.calculation else enough)


def sampled_answers(state: CheckState, policy: GhostGuard) -> list[ScoredSpan]:
    """The answers that samples can say anything about. Where the passages have full authority, they decide."""
    return [
        span
        for claim in state.claims
        if policy.min_samples or is_open(state, claim, policy)
        for span in claim.spans
        if span.answers
    ]


def is_open(state: CheckState, claim: ScoredClaim, policy: GhostGuard) -> bool:
    """Whether the passages, if there are any, leave a claim to the generator's own doubt."""
    settled = claim.authority is Authority.OPEN and state.evidence_risk(claim) <= policy.sample_above
    return claim.from_memory and not settled


def _samples_wanted(state: CheckState, policy: GhostGuard) -> int:
    """How many more whole samples the riskiest answer needs."""
    span = max(sampled_answers(state, policy), key=state.span_risk, default=None)
    if span is None:
        return 0
    if not state.samples:
        return policy.first_samples(state.span_risk(span), has_energies=span.signals.has_logprobs)
    assert span.posterior is not None
    drawn = len(state.samples)
    return policy.more_samples(drawn, span.posterior.clusters[0].count / drawn, state.span_risk(span))


def weigh_answers(state: CheckState, policy: GhostGuard) -> Program[CheckState]:
    """Sample while in doubt. The risk follows the posterior mass of the served answer."""
    spans = sampled_answers(state, policy)
    parsed_samples: list[ParsedReply] = []
    scores: list[list[float]] = [[] for _ in spans]
    while count := _samples_wanted(state, policy):
        drawn = yield answering_wave(state, count)
        state = replace(state, samples=(*state.samples, *drawn))
        parsed_samples += [read(state.request.turn, sample) for sample in drawn]
        ghost, changed = state.model.ghost(mean_energy(state.samples)), []
        for span, known in zip(spans, scores, strict=True):
            known += agreement(state.parsed, span.location, parsed_samples[len(known) :], state.support)
            posterior = posterior_of(around_served(state.parsed, span.location, parsed_samples, known), ghost)
            signals = replace(span.signals, samples=len(known), answer_mass=posterior.answer_mass)
            changed.append(replace(span, signals=signals, posterior=posterior, drawn=len(known)))
        state = state.with_spans(changed)
    return state
