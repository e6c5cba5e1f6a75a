"""From a decided case to its verdict."""

from glibguard.generation import FinishReason
from glibguard.method.case import Case, OpenClaim, OpenSpan
from glibguard.method.decision import Decision
from glibguard.method.protocols import Policy
from glibguard.method.signals import pooled
from glibguard.method.trimming import trimmed, whole
from glibguard.text.structure import tool_calls
from glibguard.verdict import Action, Basis, Calibrated, Cause, Claim, Segment, Span, Usage, Verdict


def verdict_of(case: Case, policy: Policy, calibrated: Calibrated, decision: Decision) -> Verdict:
    """The verdict. A reply that gives no answer at all has a risk of 1."""
    draft, withheld = case.draft, decision.action is Action.ABSTAIN
    claims = tuple(_claim(case, claim, action) for claim, action in zip(case.claims, decision.actions, strict=True))
    if withheld:
        own_words = case.parsed.refusal if decision.cause is Cause.DOES_NOT_KNOW else None
        segments: tuple[Segment, ...] = (Segment(own_words or policy.abstention_message),)
    else:
        segments = trimmed(case, claims, decision) if decision.cause is Cause.TRIMMED else whole(draft.text, claims)
    tools = case.request.decoding.tools
    calls = tool_calls(case.parsed.reply, tools) if (tools or "<tool_call>" in draft.text) and not withheld else ()
    spans = [_span(case, claim, span, policy) for claim in case.claims for span in claim.spans]
    return Verdict(
        action=decision.action,
        text="".join(segment.text for segment in segments),
        risk=None if decision.cause is Cause.NOTHING_TO_CHECK else max((claim.risk for claim in claims), default=1.0),
        cause=decision.cause,
        draft=draft.text,
        finish_reason=FinishReason.TOOL_CALLS if calls else draft.finish_reason,
        trace=draft.trace,
        claims=claims,
        segments=segments,
        spans=tuple(sorted(spans, key=lambda span: (-span.risk, span.aside))),
        tool_calls=calls,
        calibrated=calibrated,
        usage=Usage(
            samples=max([len(case.samples), *(span.drawn for span in case.spans)]),
            prompt_tokens=draft.prompt_tokens,
            draft_tokens=draft.token_count,
            sample_tokens=sum(sample.token_count for sample in (*case.samples, *case.branches)),
            judge_calls=len(case.support),
        ),
    )


def _claim(case: Case, claim: OpenClaim, action: Action) -> Claim:
    start, end = claim.statement.start, claim.statement.end
    evidence = claim.finding.evidence if claim.finding and claim.basis is not Basis.UNSUPPORTED else ()
    return Claim(case.draft.text[start:end], start, end, claim.risk, action, claim.basis, evidence)


def _span(case: Case, claim: OpenClaim, span: OpenSpan, policy: Policy) -> Span:
    place, trace = span.location, case.draft.trace
    tokens = trace.covering(place.start, place.end)
    risk = span.source.risk if claim.finding is None and not claim.miscalculated else claim.risk
    return Span(
        text=case.text_of(span),
        start=place.start,
        end=place.end,
        spilled=pooled(trace.spilled, tokens, "mean"),
        marginal=pooled(trace.marginal, tokens, "max"),
        risk=risk,
        posterior=span.posterior,
        aside=not span.answers,
        doubtful=policy.action_at(risk) is not Action.ANSWER,
        support=None if claim.finding is None else 1 - claim.evidence_risk,
    )
