"""Rating claims by the turn's evidence."""

import math
from dataclasses import replace

from glibguard.engine.driver import Program
from glibguard.engine.sampling import Poll
from glibguard.method.case import SUPPORTED, Case, OpenClaim
from glibguard.method.posterior import log_odds
from glibguard.method.protocols import Policy, Verifies
from glibguard.method.sources import verify_rewrite
from glibguard.text.statements import Role
from glibguard.verdict import Action, Basis

POLL_QUESTION = "Statement: {}\nIs every detail of this statement supported by the text above? Answer Yes or No."
#: Between these risks the classifier has left a claim open.
_OPEN = (0.05, 0.9)
_SUREST = 7.0


def ground(case: Case, verifier: Verifies, policy: Policy) -> None:
    """Give each claim its finding. A tool's arguments come from the user and not the passages, so they get none."""
    claims = [claim for claim in case.claims if claim.statement.role is not Role.ARGUMENT]
    turn, statements = case.request.turn, [claim.statement for claim in claims]
    if turn.intent.has_source:
        findings = verify_rewrite(verifier, case.request, case.draft.text, statements)
    else:
        findings = verifier.verify(case.request, statements)
    for claim, finding in zip(claims, findings, strict=True):
        if finding is None:
            continue
        is_sure = case.draft.trace.logprob is not None and policy.action_at(claim.risk) is Action.ANSWER
        claim.rate(case.model, finding)
        if turn.sees_picture and not turn.intent.has_source:
            _beside_picture(claim, policy)
            continue
        for span in claim.spans:
            span.repeats = None
            if span.answers and _is_own(case):
                support = finding.entailed
                # "Yes" stands nowhere in a passage, and its question has been read with its claim already.
                if span.location.value not in ("yes", "no"):
                    placed, answers = verifier.relevance(turn, statements, case.text_of(span))
                    support = (placed * (1 - finding.contradicted) + answers + finding.entailed) / 3
                span.signals = replace(span.signals, unsupported=1 - support)
                span.rate(case.model)
        _limit_doubt(case, claim, policy)
        if turn.unmarked and is_sure:
            _flag_at_most(claim, policy)


def _beside_picture(claim: OpenClaim, policy: Policy) -> None:
    """Passages can only count against a claim that may rest on a picture.

    Their support leaves it to the generator's doubt, since "40" may stand in a passage and not in the chart. Their
    silence flags it, since nothing shows whether it was read from the picture or made up.
    """
    if policy.action_at(claim.evidence_risk) is Action.ANSWER and not (policy.require_support and claim.lacks_support):
        claim.finding, claim.evidence_risk = None, 0.0
        return
    if claim.basis is not Basis.CONTRADICTED:
        _flag_at_most(claim, policy)
    claim.doubt_limit = 1.0


def _is_own(case: Case) -> bool:
    """Whether the generator wrote the draft, and says how sure it was."""
    return case.request.answer is None and case.draft.trace.logprob is not None


def _flag_at_most(claim: OpenClaim, policy: Policy) -> None:
    """Keep passages from withholding a claim, as unmarked text, which may be only what the user believes, must not.

    A policy that has no way to mark the claim still withholds it.
    """
    most = policy.abstain_above
    if most is not None and SUPPORTED < most < 1 and policy.action_at(most) is Action.FLAG:
        claim.evidence_risk, claim.doubt_limit = min(claim.evidence_risk, most), min(claim.doubt_limit, most)


def _limit_doubt(case: Case, claim: OpenClaim, policy: Policy) -> None:
    """The passages may entail a claim that is no answer to the question, and only the generator's doubt shows that.

    It can flag such a claim, and never withhold it. Of text written elsewhere, it mostly doubts the wording.
    """
    if claim.answers and _is_own(case):
        entailed = claim.basis is Basis.SUPPORTED and policy.abstain_above is not None
        claim.doubt_limit = min(1.0, policy.abstain_above or 0.0) if entailed else 1.0


def ask_generator(case: Case, policy: Policy) -> Program[None]:
    """Put the claims that the classifier left open to the generator, which has the passages in its cache."""
    claims = [claim for claim in case.claims if claim.finding and _OPEN[0] < claim.evidence_risk < _OPEN[1]]
    if not claims or case.request.turn.unmarked or case.request.turn.sees_picture:
        return
    replies = yield Poll(tuple(POLL_QUESTION.format(claim.statement.text) for claim in claims))
    for claim, reply in zip(claims, replies, strict=False):
        assert claim.finding is not None and reply.trace.logprob is not None
        doubt = {"generator_bias": 1.0, "generator_doubt": -log_odds(math.exp(reply.trace.logprob[0]), _SUREST)}
        claim.rate(case.model, replace(claim.finding, signals={**claim.finding.signals, **doubt}))
        _limit_doubt(case, claim, policy)
