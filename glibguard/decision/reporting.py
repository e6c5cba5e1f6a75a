"""From a decided case to its verdict."""

from glibguard.decision.actions import Decision, basis_of
from glibguard.decision.trimming import trimmed, whole
from glibguard.errors import failing
from glibguard.features.case import Case, ScoredClaim, ScoredSpan
from glibguard.features.logits import pooled
from glibguard.generation import FinishReason
from glibguard.policy import GhostGuard
from glibguard.text.structure import tool_calls
from glibguard.verdict import Action, Basis, Calibrated, Cause, Claim, Segment, Span, Usage, Verdict
from glibguard.verifiers.checking import EvidenceCheck

_REASONS = {
    Basis.CONTRADICTED: "The passages say otherwise.",
    Basis.UNSUPPORTED: "The passages do not bear it out as a reply to this question.",
    Basis.MEMORY: "No passage vouches for it, and the model was unsure of it.",
}


def verdict_of(
    case: Case, policy: GhostGuard, calibrated: Calibrated, decision: Decision, verifier: EvidenceCheck
) -> Verdict:
    """The verdict. A reply that gives no answer at all has a risk of 1."""
    draft, turn, withheld = case.draft, case.request.turn, decision.action is Action.ABSTAIN
    claims = claims_of(case, policy, decision)
    segments = segments_of(case, policy, decision, claims)
    tools = case.request.decoding.tools
    calls = tool_calls(case.parsed.reply, tools) if (tools or "<tool_call>" in draft.text) and not withheld else ()
    spans = [_span(case, claim, span, policy) for claim in case.claims for span in claim.spans]
    was_read = bool(case.pieces) and turn.context is not None and policy.reads_evidence
    with failing("verifier"):
        closest = verifier.closest(turn) if withheld and was_read and not turn.unmarked else ()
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
        verifier=verifier.reader_for(case.request).name if was_read else None,
        closest=closest,
    )


def claims_of(case: Case, policy: GhostGuard, decision: Decision) -> tuple[Claim, ...]:
    """The claims as a verdict holds them."""
    return tuple(
        _claim(case, claim, action, policy) for claim, action in zip(case.claims, decision.actions, strict=True)
    )


def segments_of(case: Case, policy: GhostGuard, decision: Decision, claims: tuple[Claim, ...]) -> tuple[Segment, ...]:
    """What is served. A refusal that asserts nothing false is served in the model's own words."""
    if decision.action is Action.ABSTAIN:
        own_words = decision.cause is Cause.DOES_NOT_KNOW
        return (Segment(case.parsed.reply.strip() if own_words else policy.abstention_message),)
    if decision.cause is Cause.TRIMMED:
        return trimmed(case, claims, decision, policy.gap_mark)
    return whole(case.draft.text, claims)


def _claim(case: Case, claim: ScoredClaim, action: Action, policy: GhostGuard) -> Claim:
    start, end, found = claim.piece.start, claim.piece.end, claim.verification
    risk, basis, evidence = case.risk(claim), basis_of(case, claim, action), found.evidence if found else ()
    if action is Action.ANSWER:
        reason = ""
    elif claim.miscalculated:
        reason = "Its arithmetic is wrong."
    elif policy.action_at(risk) is Action.ANSWER:
        reason = "It depends on a claim that is withheld, or repeats part of one."
    else:
        reason = (found and found.reason) or _REASONS[basis]
    return Claim(
        case.draft.text[start:end],
        start,
        end,
        risk,
        action,
        basis,
        evidence if basis in (Basis.SUPPORTED, Basis.CONTRADICTED) else (),
        nearest=evidence[0] if evidence and basis is Basis.UNSUPPORTED else None,
        reason=reason,
    )


def _span(case: Case, claim: ScoredClaim, span: ScoredSpan, policy: GhostGuard) -> Span:
    place, trace = span.location, case.draft.trace
    tokens = trace.covering(place.start, place.end)
    risk = case.span_risk(case.source(span)) if claim.verification is None else case.risk(claim)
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
        support=None if claim.verification is None else 1 - case.evidence_risk(claim),
    )
