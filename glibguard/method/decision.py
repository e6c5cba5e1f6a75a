"""From weighed claims to an action, and from that to a verdict."""

from statistics import fmean

from glibguard.evidence.passages import SUPPORTED
from glibguard.generation import FinishReason
from glibguard.method.clustering import AGREES
from glibguard.method.signals import pooled
from glibguard.method.weighing import Case, Claim
from glibguard.policy import GhostGuard, PaperPolicy
from glibguard.text.structure import tool_calls
from glibguard.verdict import Action, Calibrated, Cause, Span, Usage, Verdict


def decide(case: Case, policy: GhostGuard) -> tuple[Action, Cause]:
    """The action follows the claims that answer the question. Asides and a cut can only make it stricter."""
    if policy.require_support and any(map(_unsupported, case.answers + case.asides)):
        return Action.ABSTAIN, Cause.UNSUPPORTED
    claim = case.deciding
    action = _action(claim, policy)
    if case.reading.cut:
        return policy.doubtful if action is Action.ANSWER else action, Cause.CUT
    if action is not Action.ABSTAIN and any(_doubtful(aside, policy) for aside in case.asides):
        if policy.abstain_on_asides:
            return Action.ABSTAIN, Cause.DOUBTFUL_ASIDE
        if action is Action.ANSWER and policy.flag_above is not None:
            return Action.FLAG, Cause.DOUBTFUL_ASIDE
    agreed = _agreed(claim)
    if action is Action.ANSWER:
        return action, Cause.SAMPLES_AGREE if agreed else Cause.LOW_ENERGY
    if claim.location.vague:
        return action, Cause.NO_ANSWER
    if _unsupported(claim):
        return action, Cause.UNSUPPORTED
    return action, Cause.SAMPLES_DISAGREE if agreed is False else Cause.HIGH_ENERGY


def _action(claim: Claim, policy: GhostGuard) -> Action:
    published = isinstance(policy, PaperPolicy) and claim.posterior
    return policy.action(published.entropy if published else claim.risk)


def _doubtful(claim: Claim, policy: GhostGuard) -> bool:
    """An aside has no samples to clear it, and there can be many, so it is held to the policy's last threshold."""
    return claim.risk > policy.thresholds[-1] if claim.location.aside else _action(claim, policy) is not Action.ANSWER


def _unsupported(claim: Claim) -> bool:
    return claim.signals.unsupported is not None and 1 - claim.signals.unsupported < SUPPORTED


def _agreed(claim: Claim) -> bool | None:
    if claim.posterior is None:
        return None
    clusters = claim.posterior.clusters
    return fmean([c.served for c in clusters], [c.count for c in clusters]) > AGREES


def verdict_of(case: Case, policy: GhostGuard, calibrated: Calibrated, action: Action, cause: Cause) -> Verdict:
    """The verdict for a decided case. A reply that gives no answer at all has a risk of 1."""
    draft, withheld = case.draft, action is Action.ABSTAIN
    claims = sorted(case.answers + case.asides, key=lambda claim: claim.location.start)
    if claims:
        deciding = case.deciding
        claims.sort(key=lambda claim: claim is not deciding)
    calling = case.request.decoding.tools or "<tool_call>" in draft.text
    calls = tool_calls(case.reading.reply) if calling and not withheld else ()
    instead = case.reading.reply.strip() if cause is Cause.DOES_NOT_KNOW else policy.abstention_message
    return Verdict(
        action=action,
        text=instead if withheld else draft.text,
        risk=None if cause is Cause.NOTHING_TO_CHECK else claims[0].risk if claims else 1.0,
        cause=cause,
        draft=draft.text,
        finish_reason=FinishReason.TOOL_CALLS if calls else draft.finish_reason,
        trace=draft.trace,
        spans=tuple(_span(case, claim, policy) for claim in claims),
        tool_calls=calls,
        calibrated=calibrated,
        usage=Usage(
            samples=len(case.samples),
            prompt_tokens=draft.prompt_tokens,
            draft_tokens=len(draft.trace),
            sample_tokens=sum(len(sample.trace) for sample in case.samples),
            judge_calls=case.judge_calls,
        ),
    )


def _span(case: Case, claim: Claim, policy: GhostGuard) -> Span:
    place, trace, unsupported = claim.location, case.draft.trace, claim.signals.unsupported
    tokens = trace.covering(place.start, place.end)
    return Span(
        text=case.draft.text[place.start : place.end],
        start=place.start,
        end=place.end,
        spilled=pooled(trace.spilled, tokens, "mean"),
        marginal=pooled(trace.marginal, tokens, "max"),
        risk=claim.risk,
        posterior=claim.posterior,
        aside=place.aside,
        doubtful=_doubtful(claim, policy),
        support=None if unsupported is None else 1 - unsupported,
    )
