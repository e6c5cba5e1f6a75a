"""The outcome of a guarded turn."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from html import escape
from typing import Any

from glibguard.generation import FinishReason
from glibguard.text.structure import ToolCall
from glibguard.trace import Trace


class Action(StrEnum):
    """What to do with the draft."""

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
    UNSUPPORTED = "unsupported"
    DOES_NOT_KNOW = "does_not_know"
    EMPTY = "empty"
    CUT = "cut"
    FILTERED = "filtered"


_REASONS = {
    Cause.NOTHING_TO_CHECK: "The turn asks for no facts, so there was nothing to check.",
    Cause.LOW_ENERGY: "The model was sure enough of its answer.",
    Cause.SAMPLES_AGREE: "Asked again, the model gave much the same answer.",
    Cause.HIGH_ENERGY: "The model was unsure of its answer as it wrote it.",
    Cause.SAMPLES_DISAGREE: "Asked again, the model gave different answers.",
    Cause.NO_ANSWER: "The reply does not give the kind of answer that was asked for.",
    Cause.DOUBTFUL_ASIDE: "The reply has a doubtful detail beside its answer.",
    Cause.UNSUPPORTED: "The supplied context does not support the reply.",
    Cause.DOES_NOT_KNOW: "The model said that it does not know.",
    Cause.EMPTY: "The model wrote no answer.",
    Cause.CUT: "The token limit cut the reply before its answer was complete.",
    Cause.FILTERED: "The model's server refused or filtered the reply.",
}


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
    """One claim, at characters `start` to `end` of the draft."""

    text: str = field(repr=False)
    start: int
    end: int
    #: The mean spilled energy and the highest marginal energy of its tokens.
    spilled: float | None
    marginal: float | None
    risk: float
    posterior: Posterior | None = None
    #: It does not answer the question, and was scored without samples.
    aside: bool = False
    #: Its risk is too high to pass without a mark.
    doubtful: bool = False
    #: How far the turn's context supports it, from 0 to 1. `None` without context.
    support: float | None = None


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


@dataclass(frozen=True, repr=False)
class Verdict:
    """What to show, and why. `repr`, `to_dict` and the notebook view all keep a withheld draft out of sight."""

    action: Action
    #: The draft, or the abstention message.
    text: str
    #: The estimated probability that the draft is wrong. `None` if the turn has nothing to check.
    risk: float | None
    cause: Cause
    draft: str
    finish_reason: FinishReason
    trace: Trace
    #: The deciding span first, then the others in order.
    spans: tuple[Span, ...] = ()
    #: Empty on an abstention, so that a withheld call cannot be run by mistake.
    tool_calls: tuple[ToolCall, ...] = ()
    calibrated: Calibrated = Calibrated.NONE
    usage: Usage = field(default_factory=Usage)

    @property
    def reason(self) -> str:
        """One sentence for a person. It never quotes the draft."""
        blind = self.usage.samples and self.trace.logprob is None
        return _REASONS[self.cause] + " The back end gave no log-probabilities, so only agreement counted." * bool(
            blind
        )

    @property
    def signals(self) -> tuple[str, ...]:
        """The columns of the trace that the back end gave."""
        return self.trace.signals

    @property
    def posterior(self) -> Posterior | None:
        """The deciding span's, if samples were drawn."""
        return self.spans[0].posterior if self.spans else None

    @property
    def withholds(self) -> bool:
        """Whether `text` keeps back any of the draft. If so, nothing shown to an end user may count or measure it."""
        return self.action is Action.ABSTAIN

    @property
    def public_usage(self) -> Usage:
        """`usage` for an end user. With stop strings, the counts of a withheld draft would spell it out."""
        return Usage(prompt_tokens=self.usage.prompt_tokens) if self.withholds else self.usage

    def to_dict(self, *, reveal: bool = False) -> dict[str, Any]:
        """Strict JSON. It omits a withheld draft and all that reveals, counts or measures it, unless `reveal`."""
        data: dict[str, Any] = {
            "action": self.action.value,
            "text": self.text,
            "risk": self.risk,
            "cause": self.cause.value,
            "reason": self.reason,
            "signals": list(self.signals),
            "calibrated": self.calibrated.value,
        }
        if self.withholds and not reveal:
            return data | {
                "finish_reason": FinishReason.STOP.value,
                "usage": asdict(self.public_usage),
                "posterior": None,
            }
        return data | {
            "finish_reason": self.finish_reason.value,
            "usage": asdict(self.usage),
            "posterior": self.posterior and _plain(self.posterior),
            "draft": self.draft,
            "tool_calls": [asdict(call) for call in self.tool_calls],
            "spans": [{**vars(span), "posterior": span.posterior and _plain(span.posterior)} for span in self.spans],
            "trace": self.trace.to_dict(),
        }

    def segments(self) -> Iterator[tuple[str, Span | None]]:
        """`text` in pieces, each with the span that it is, for highlighting. An abstention has no spans."""
        at, spans = 0, () if self.action is Action.ABSTAIN else self.spans
        # A doubtful detail inside a sound phrase is what needs showing.
        marked = [span for span in spans if span.doubtful]
        clear = [s for s in spans if not s.doubtful and not any(s.start < m.end and m.start < s.end for m in marked)]
        for span in sorted(marked + clear, key=lambda span: span.start):
            if span.start >= at:
                yield self.text[at : span.start], None
                yield span.text, span
                at = span.end
        yield self.text[at:], None

    def __repr__(self) -> str:
        risk = None if self.risk is None else round(self.risk, 3)
        return f"Verdict(action={self.action.value!r}, risk={risk}, cause={self.cause.value!r}, text={self.text!r})"

    def _repr_html_(self) -> str:
        body = "".join(
            escape(text)
            if span is None
            else f'<mark title="risk {span.risk:.2f}" style="color:#000;background:'
            f'{"#ffc9a8" if span.doubtful else "#d4f0d4"}">{escape(text)}</mark>'
            for text, span in self.segments()
        )
        risk = "" if self.risk is None else f", risk {self.risk:.2f}"
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p style="white-space:pre-wrap">{body}</p>'
            f"<small><b>{self.action.value}</b>{risk}. {escape(self.reason)}</small></div>"
        )


def _plain(posterior: Posterior) -> dict[str, Any]:
    return {**vars(posterior), "clusters": [dict(vars(cluster)) for cluster in posterior.clusters]}
