"""From a decided state to its verdict."""

from glibguard.decision.actions import Decision, basis_of
from glibguard.decision.trimming import trimmed, whole
from glibguard.errors import failing
from glibguard.features.logits import pooled
from glibguard.features.state import CheckState, ScoredClaim, ScoredSpan
from glibguard.policy import GhostGuard
from glibguard.text.structure import tool_calls
from glibguard.turn.generation import FinishReason
from glibguard.verdict import Action, Basis, Calibrated, Cause, Claim, Segment, Span, Usage, Verdict
from glibguard.verifiers.checking import EvidenceCheck

_REASONS = {
    Basis.CONTRADICTED: "The passages say otherwise.",
    Basis.UNSUPPORTED: "The passages do not bear it out as a reply to this question.",
    Basis.MEMORY: "No passage vouches for it, and the model was unsure of it.",
}


def verdict_of(
    state: CheckState, policy: GhostGuard, calibrated: Calibrated, decision: Decision, verifier: EvidenceCheck
) -> Verdict:
    """The verdict. A reply that gives no answer at all has a risk of 1."""
    draft, turn, withheld = state.draft, state.request.turn, decision.action is Action.ABSTAIN
    claims = claims_of(state, policy, decision)
    segments = segments_of(state, policy, decision, claims)
    tools = state.request.decoding.tools
    calls = tool_calls(state.parsed.reply, tools) if (tools or "<tool_call>" in draft.text) and not withheld else ()
    spans = [_span(state, claim, span, policy) for claim in state.claims for span in claim.spans]
    was_read = bool(state.pieces) and turn.context is not None and policy.reads_evidence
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
            samples=max([len(state.samples), *(span.drawn for span in state.spans)]),
            prompt_tokens=draft.prompt_tokens,
            draft_tokens=draft.token_count,
            sample_tokens=sum(sample.token_count for sample in (*state.samples, *state.branches)),
            judge_calls=len(state.support),
        ),
        verifier=verifier.reader_for(state.request).name if was_read else None,
        closest=closest,
    )


def claims_of(state: CheckState, policy: GhostGuard, decision: Decision) -> tuple[Claim, ...]:
    """The claims as a verdict holds them."""
    return tuple(
        _claim(state, claim, action, policy) for claim, action in zip(state.claims, decision.actions, strict=True)
    )


def segments_of(
    state: CheckState, policy: GhostGuard, decision: Decision, claims: tuple[Claim, ...]
) -> tuple[Segment, ...]:
    """What is served. A refusal that asserts nothing false is served in the model's own words."""
    if decision.action is Action.ABSTAIN:
        own_words = decision.cause is Cause.DOES_NOT_KNOW
        return (Segment(state.parsed.reply.strip() if own_words else policy.abstention_message),)
    if decision.cause is Cause.TRIMMED:
        return trimmed(state, claims, decision, policy.gap_mark)
    return whole(state.draft.text, claims)


def _claim(state: CheckState, claim: ScoredClaim, action: Action, policy: GhostGuard) -> Claim:
    start, end, found = claim.piece.start, claim.piece.end, claim.verification
    risk, basis, evidence = state.risk(claim), basis_of(state, claim, action), found.evidence if found else ()
    if action is Action.ANSWER:
        reason = ""
    elif claim.miscalculated:
        reason = "Its arithmetic is wrong."
    elif policy.action_at(risk) is Action.ANSWER:
        reason = "It depends on a claim that is withheld, or repeats part of one."
    else:
        reason = (found and found.reason) or _REASONS[basis]
    return Claim(
        state.draft.text[start:end],
        start,
        end,
        risk,
        action,
        basis,
        evidence if basis in (Basis.SUPPORTED, Basis.CONTRADICTED) else (),
        nearest=evidence[0] if evidence and basis is Basis.UNSUPPORTED else None,
        reason=reason,
    )


def _span(state: CheckState, claim: ScoredClaim, span: ScoredSpan, policy: GhostGuard) -> Span:
    place, trace = span.location, state.draft.trace
    tokens = trace.covering(place.start, place.end)
    risk = state.span_risk(state.source(span)) if claim.verification is None else state.risk(claim)
    return Span(
        text=state.text_of(span),
        start=place.start,
        end=place.end,
        spilled=pooled(trace.spilled, tokens, "mean"),
        marginal=pooled(trace.marginal, tokens, "max"),
        risk=risk,
        posterior=span.posterior,
        aside=not span.answers,
        doubtful=policy.action_at(risk) is not Action.ANSWER,
        support=None if claim.verification is None else 1 - state.evidence_risk(claim),
    )
