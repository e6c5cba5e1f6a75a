"""The outcome of a guarded turn."""

import operator
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass, field, replace
from enum import StrEnum
from hashlib import sha256
from html import escape
from typing import Any

from glibguard.text.structure import ToolCall
from glibguard.turn.conversation import Asked
from glibguard.turn.generation import FinishReason
from glibguard.turn.request import new_turn_id
from glibguard.turn.trace import Trace
from glibguard.turn.transcript import Transcript

#: By default, stands in `Verdict.text` for each stretch that was trimmed.
GAP = "[withheld]"


class Action(StrEnum):
    """What to do with a draft, or with one of its claims."""

    ANSWER = "answer"
    #: Serve it, marked as doubtful.
    FLAG = "flag"
    ABSTAIN = "abstain"


class Cause(StrEnum):
    """Why. These codes are stable."""

    NOTHING_TO_CHECK = "nothing_to_check"
    LOW_ENERGY = "low_energy"
    SAMPLES_AGREE = "samples_agree"
    HIGH_ENERGY = "high_energy"
    SAMPLES_DISAGREE = "samples_disagree"
    NO_ANSWER = "no_answer"
    DOUBTFUL_ASIDE = "doubtful_aside"
    TRIMMED = "trimmed"
    MISCALCULATED = "miscalculated"
    SUPPORTED = "supported"
    UNSUPPORTED = "unsupported"
    DOES_NOT_KNOW = "does_not_know"
    EMPTY = "empty"
    CUT = "cut"
    FILTERED = "filtered"
    MALFORMED_CALL = "malformed_call"


_REASONS = {
    Cause.NOTHING_TO_CHECK: "The reply states no facts, so there was nothing to check.",
    Cause.LOW_ENERGY: "The model was sure enough of its answer.",
    Cause.SAMPLES_AGREE: "Asked again, the model gave much the same answer.",
    Cause.HIGH_ENERGY: "The model was unsure of its answer as it wrote it.",
    Cause.SAMPLES_DISAGREE: "Asked again, the model gave different answers.",
    Cause.NO_ANSWER: "The reply does not give the kind of answer that was asked for.",
    Cause.DOUBTFUL_ASIDE: "The reply has a doubtful detail beside its answer.",
    Cause.TRIMMED: "Part of the reply could not be trusted, and was left out.",
    Cause.MISCALCULATED: "The reply's arithmetic is wrong.",
    Cause.SUPPORTED: "The reply keeps to the supplied context.",
    Cause.UNSUPPORTED: "The supplied context does not support the reply.",
    Cause.DOES_NOT_KNOW: "The model said that it does not know.",
    Cause.EMPTY: "The model wrote no answer.",
    Cause.CUT: "The token limit cut the reply before its answer was complete.",
    Cause.FILTERED: "The model's server refused or filtered the reply.",
    Cause.MALFORMED_CALL: "The model wrote a tool call that could not be read, or is not on offer.",
}


class Basis(StrEnum):
    """What a claim's risk rests on."""

    SUPPORTED = "supported"
    CONTRADICTED = "contradicted"
    UNSUPPORTED = "unsupported"
    #: There was no evidence, so the model's own doubt decided.
    MEMORY = "memory"


class Calibrated(StrEnum):
    """What the risk was fitted on, for this model."""

    NONE = "none"
    UNLABELLED = "unlabelled"
    LABELLED = "labelled"


@dataclass(frozen=True)
class Cluster:
    """Samples with one meaning."""

    #: One of the answers in it.
    text: str = field(repr=False)
    #: A sample that partly agrees with the served answer counts partly towards it.
    count: float
    #: It is the draft's meaning. The draft itself is never counted.
    served: bool = False


@dataclass(frozen=True)
class Posterior:
    """Eq. 2, summarised."""

    #: H_GLIB (Eq. 4), its variance (Eq. 8), and H_base, which is the same without the ghost.
    entropy: float
    variance: float
    base_entropy: float
    #: Expected shares (Eq. 3) of answers not yet seen, and of the served answer.
    ghost_mass: float
    answer_mass: float
    clusters: tuple[Cluster, ...]


@dataclass(frozen=True)
class Span:
    """A name, number, date or phrase on which energies are pooled, at characters `start` to `end` of the draft."""

    text: str = field(repr=False)
    start: int
    end: int
    #: The mean spilled energy and the highest marginal energy of its tokens.
    spilled: float | None
    marginal: float | None
    risk: float
    posterior: Posterior | None = None
    #: It is not the answer to the question.
    aside: bool = False
    #: Its risk is too high to pass without a mark.
    doubtful: bool = False
    #: How far the turn's context supports its claim, from 0 to 1. `None` without context.
    support: float | None = None


@dataclass(frozen=True)
class Evidence:
    """Characters `start` to `end` of a passage, which decide a claim."""

    #: The passage's id, or else its index.
    passage: str | int
    start: int
    end: int
    text: str = field(repr=False)


@dataclass(frozen=True)
class Claim:
    """A piece of a reply that asserts something, at characters `start` to `end` of the draft."""

    text: str = field(repr=False)
    start: int = field(repr=False)
    end: int = field(repr=False)
    #: The estimated probability that it is wrong.
    risk: float
    action: Action
    basis: Basis
    #: What supports or contradicts it, the closest first.
    evidence: tuple[Evidence, ...] = field(default=(), repr=False)
    #: For an unsupported claim, the excerpt that comes closest to it.
    nearest: Evidence | None = field(default=None, repr=False)
    #: Why it failed, for the operator. It may quote the draft.
    reason: str = field(default="", repr=False)


@dataclass(frozen=True)
class Segment:
    """A piece of a verdict's text: a claim that is served, the mark for a gap, or what stands between them."""

    text: str
    claim: Claim | None = None
    withheld: bool = False


@dataclass(frozen=True)
class Usage:
    """What the turn cost."""

    samples: int = 0
    prompt_tokens: int = 0
    draft_tokens: int = 0
    sample_tokens: int = 0
    #: Ordered pairs put to the judge.
    judge_calls: int = 0
    seconds: float = field(default=0.0, compare=False)

    def __add__(self, other: Usage) -> Usage:
        return Usage(*map(operator.add, astuple(self), astuple(other), strict=True))

    def __sub__(self, other: Usage) -> Usage:
        return Usage(*map(operator.sub, astuple(self), astuple(other), strict=True))


@dataclass(frozen=True, repr=False)
class Verdict:
    """What to show, and why. `repr`, `to_dict` and the notebook view all keep what is withheld out of sight."""

    action: Action
    #: The draft, the draft with a mark for each gap, or the abstention message.
    text: str
    #: The risk of the draft's riskiest claim. `None` if the turn has nothing to check.
    risk: float | None
    cause: Cause
    draft: str
    finish_reason: FinishReason
    trace: Trace
    #: All of the draft's claims, in order, withheld ones too.
    claims: tuple[Claim, ...] = ()
    #: `text` in pieces, for showing.
    segments: tuple[Segment, ...] = ()
    #: The riskiest first.
    spans: tuple[Span, ...] = ()
    #: Empty on an abstention, so that a withheld call cannot be run by mistake.
    tool_calls: tuple[ToolCall, ...] = ()
    calibrated: Calibrated = Calibrated.NONE
    #: With that of any `earlier` verdict.
    usage: Usage = field(default_factory=Usage)
    #: The model that wrote the draft, or that judged a given answer. `None` from a verifier alone.
    model: str | None = None
    #: The verifier that read the claims against the passages. `None` if none were read.
    verifier: str | None = None
    #: If a turn with passages is withheld, the excerpts that bear most on its question.
    closest: tuple[Evidence, ...] = ()
    #: If this is a fallback's verdict, the one that sent the turn on. None of its draft was served.
    earlier: Verdict | None = None
    #: What a log of turns keeps, so that the turn can be replayed.
    transcript: Transcript | None = field(default=None, compare=False)
    turn_id: str = field(default_factory=new_turn_id, compare=False)
    request: Asked | None = field(default=None, compare=False)
    #: See `call_id`.
    call_ids: tuple[str, ...] = field(default=(), compare=False)

    def call_id(self, index: int) -> str:
        """The id to give one of `tool_calls` in the history. It carries what the model's server wants back."""
        if index < len(self.call_ids):
            return self.call_ids[index]
        return f"call_{sha256(f'{self.turn_id} {index}'.encode()).hexdigest()[:24]}"

    @property
    def reason(self) -> str:
        """One sentence for a person. It never quotes the draft."""
        if self._own_usage.samples and self.trace.logprob is None:
            return f"{_REASONS[self.cause]} The back end gave no log-probabilities, so only agreement counted."
        return _REASONS[self.cause]

    @property
    def signals(self) -> tuple[str, ...]:
        """The columns of the trace that the back end gave."""
        return self.trace.signals

    @property
    def posterior(self) -> Posterior | None:
        """That of the riskiest span for which samples were drawn."""
        return next((span.posterior for span in self.spans if span.posterior), None)

    @property
    def withholds(self) -> bool:
        """Whether `text` keeps back any of the draft. If so, nothing shown to an end user may count or measure it."""
        return self.action is Action.ABSTAIN or self.cause is Cause.TRIMMED

    @property
    def public_usage(self) -> Usage:
        """`usage` for an end user. A withheld draft's counts are left out: with stop strings they could reveal it."""
        own = self._own_usage
        return Usage(prompt_tokens=own.prompt_tokens) if self.withholds else own

    @property
    def _own_usage(self) -> Usage:
        return replace(self.usage - self.earlier.usage, seconds=0.0) if self.earlier else self.usage

    def to_dict(self, *, reveal: bool = False) -> dict[str, Any]:
        """Strict JSON. It omits what is withheld, and all that reveals, counts or measures it, unless `reveal`."""
        data: dict[str, Any] = {
            "action": self.action.value,
            "text": self.text,
            "risk": self.risk,
            "cause": self.cause.value,
            "reason": self.reason,
            "signals": list(self.signals),
            "calibrated": self.calibrated.value,
            "turn_id": self.turn_id,
            "model": self.model,
            "verifier": self.verifier,
            "closest": [asdict(excerpt) for excerpt in self.closest],
            "fell_back": self.earlier is not None,
        }
        if self.withholds and not reveal:
            return data | {
                "finish_reason": FinishReason.STOP.value,
                "usage": asdict(self.public_usage),
                "posterior": None,
                "claims": list(self._served_claims()),
            }
        return data | {
            "finish_reason": self.finish_reason.value,
            "usage": asdict(self.usage if reveal else self.public_usage),
            "posterior": self.posterior and _plain(self.posterior),
            "draft": self.draft,
            "claims": [_plain_claim(claim) for claim in self.claims],
            "tool_calls": [asdict(call) for call in self.tool_calls],
            "spans": [{**vars(span), "posterior": span.posterior and _plain(span.posterior)} for span in self.spans],
            "trace": self.trace.to_dict(),
        }

    def _served_claims(self) -> Iterator[dict[str, Any]]:
        """The claims and gaps of `text`, placed in it. Places in the draft would give away the length of a gap."""
        at = 0
        for segment in self.segments:
            place = {"text": segment.text, "start": at, "end": (at := at + len(segment.text))}
            if segment.claim:
                # A reason may speak of a claim that is withheld.
                yield _plain_claim(segment.claim) | place | {"reason": ""}
            elif segment.withheld:
                unknown = dict.fromkeys(("risk", "basis", "nearest"))
                yield place | unknown | {"action": Action.ABSTAIN.value, "evidence": [], "reason": ""}

    def __repr__(self) -> str:
        risk = None if self.risk is None else round(self.risk, 3)
        return f"Verdict(action={self.action.value!r}, risk={risk}, cause={self.cause.value!r}, text={self.text!r})"

    def _repr_html_(self) -> str:
        body = "".join(map(_marked, self.segments)) or escape(self.text)
        cited = dict.fromkeys(e for segment in self.segments if segment.claim for e in segment.claim.evidence)
        sources = "".join(f"<br><small>[{escape(str(e.passage))}] {escape(e.text)}</small>" for e in cited)
        risk = "" if self.risk is None else f", risk {self.risk:.2f}"
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p style="white-space:pre-wrap">{body}</p>'
            f"<small><b>{self.action.value}</b>{risk}. {escape(self.reason)}</small>{sources}</div>"
        )


def _plain(posterior: Posterior) -> dict[str, Any]:
    return {**vars(posterior), "clusters": [dict(vars(cluster)) for cluster in posterior.clusters]}


def _plain_claim(claim: Claim) -> dict[str, Any]:
    evidence = [asdict(cited) for cited in claim.evidence]
    grounds = {"evidence": evidence, "nearest": claim.nearest and asdict(claim.nearest)}
    return {**vars(claim), "action": claim.action.value, "basis": claim.basis.value, **grounds}


def _marked(segment: Segment) -> str:
    claim, text = segment.claim, escape(segment.text)
    if claim is None:
        return f'<mark style="color:#000;background:#ddd">{text}</mark>' if segment.withheld else text
    colour = "#d4f0d4" if claim.action is Action.ANSWER else "#ffc9a8"
    cited = "".join(f"<sup>[{escape(str(name))}]</sup>" for name in dict.fromkeys(e.passage for e in claim.evidence))
    title = f"{claim.basis.value}, risk {claim.risk:.2f}"
    return f'<mark title="{title}" style="color:#000;background:{colour}">{text}</mark>{cited}'
