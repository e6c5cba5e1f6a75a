"""A draft under examination: its claims and their spans. Each stage of the pipeline returns a new `CheckState`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from statistics import fmean

from glibguard.claims.pieces import Piece
from glibguard.features.replies import ParsedReply
from glibguard.locators.base import Location
from glibguard.models.cache import PairCache
from glibguard.risk.model import RiskModel, Signals, Terms
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.verdict import Posterior
from glibguard.verifiers.verification import Verification


class Authority(Enum):
    """How much a turn's passages have to say about a claim."""

    #: A claim that they do not support is wrong.
    FULL = auto()
    #: Where they are silent, the claim is judged from memory: the question has moved on, or it is a tool's argument.
    OPEN = auto()
    #: They can only count against a claim, which may rest on an image.
    REFUTING = auto()
    #: The same for a user's unmarked text, which is as likely to be their mistake as a document.
    UNMARKED = auto()


@dataclass(frozen=True)
class ScoredSpan:
    """A name, number or phrase, with what the generator's logits and samples say of it."""

    location: Location
    signals: Signals
    #: It answers the question, so whole samples can be compared with it.
    answers: bool
    posterior: Posterior | None = None
    #: How many samples were drawn for it.
    drawn: int = 0
    #: The earlier span that it repeats. A model copies itself with confidence, so that span's doubt counts too.
    repeats: Location | None = None


@dataclass(frozen=True)
class ScoredClaim:
    """A piece that asserts something, placed in the whole draft, with its features."""

    piece: Piece
    spans: tuple[ScoredSpan, ...]
    verification: Verification | None = None
    authority: Authority = Authority.FULL
    shows_working: bool = False

    @property
    def answers(self) -> bool:
        """Whether it holds an answer to the question."""
        return any(span.answers for span in self.spans)

    @property
    def from_memory(self) -> bool:
        """Whether the generator's own doubt may decide it."""
        return self.verification is None or self.authority is not Authority.FULL

    @property
    def miscalculated(self) -> bool:
        """Whether it shows an equation that is wrong."""
        return self.spans[0].signals.miscalculated


@dataclass(frozen=True)
class CheckState:
    """A draft, its claims, and the samples drawn so far."""

    request: Request
    draft: Generation
    parsed: ParsedReply
    model: RiskModel
    #: The judge's support for pairs of texts, in the light of the question.
    support: PairCache[float]
    #: Every piece of the reply, and what the verifier made of each.
    pieces: Mapping[Piece, Verification] = field(default_factory=dict)
    claims: tuple[ScoredClaim, ...] = ()
    #: Whole samples, and samples that go on from a place in the draft.
    samples: tuple[Generation, ...] = ()
    branches: tuple[Generation, ...] = ()
    #: Under the paper's policy, the risk of the whole reply: 1 - exp(-H_GLIB).
    entropy_risk: float | None = None
    _spans_at: dict[Location, ScoredSpan] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_spans_at", {span.location: span for span in self.spans})

    @property
    def spans(self) -> list[ScoredSpan]:
        """Every claim's spans, in order."""
        return [span for claim in self.claims for span in claim.spans]

    @property
    def answers(self) -> list[ScoredSpan]:
        """The spans that answer the question."""
        return [span for span in self.spans if span.answers]

    def text_of(self, span: ScoredSpan) -> str:
        """A span's characters."""
        return self.draft.text[span.location.start : span.location.end]

    def with_spans(self, changed: Sequence[ScoredSpan]) -> CheckState:
        """The state with these spans in place of those at the same locations."""
        new = {span.location: span for span in changed}
        claims = (replace(c, spans=tuple(new.get(span.location, span) for span in c.spans)) for c in self.claims)
        return replace(self, claims=tuple(claims))

    def span_risk(self, span: ScoredSpan) -> float:
        """The probability that a span is wrong, by its own logits and samples."""
        return self.model.risk(self.model.terms(span.signals)) if self.entropy_risk is None else self.entropy_risk

    def source(self, span: ScoredSpan) -> ScoredSpan:
        """The span itself, or the one that it repeats if that is riskier."""
        return max(span, self._spans_at[span.repeats or span.location], key=self.span_risk)

    def riskiest(self, claim: ScoredClaim) -> ScoredSpan:
        """The span of a claim that the generator doubts most."""
        return max(map(self.source, claim.spans), key=self.span_risk)

    def terms(self, claim: ScoredClaim) -> Terms:
        """The terms of what a claim's risk chiefly rests on."""
        return self.model.terms(self.riskiest(claim).signals) if claim.from_memory else self._evidence_terms(claim)

    def evidence_risk(self, claim: ScoredClaim) -> float:
        """The probability that the passages do not bear a claim out. It is 1 if there are none."""
        return self.model.risk(self._evidence_terms(claim)) if claim.verification else 1.0

    def refutation(self, claim: ScoredClaim) -> float:
        """The probability that the passages contradict a claim."""
        return self.evidence_risk(claim) * claim.verification.contradicted if claim.verification else 0.0

    def risk(self, claim: ScoredClaim) -> float:
        """The probability that a claim is wrong. No policy has a part in it."""
        if not claim.from_memory:
            return max(self.evidence_risk(claim), self.entropy_risk or 0.0)
        refuted = self.refutation(claim) / (2 if claim.authority is Authority.UNMARKED else 1)
        undecided = self.evidence_risk(claim) if claim.authority is Authority.OPEN else 1.0
        return refuted + (undecided - refuted) * self.span_risk(self.riskiest(claim))

    def _evidence_terms(self, claim: ScoredClaim) -> Terms:
        assert claim.verification is not None
        answers = [span.signals for span in claim.spans if span.answers and claim.authority is Authority.FULL]
        doubts = (self.model.terms_beside_evidence(signals) for signals in answers)
        doubt = max(doubts, key=self.model.risk, default={})
        return {**claim.verification.features, **doubt, "miscalculated": float(claim.miscalculated)}


def mean_energy(samples: Sequence[Generation]) -> float | None:
    """The paper's query-level energy: the mean of Eq. 5 over the samples."""
    energies = [energy for sample in samples if (energy := sample.trace.energy) is not None]
    return fmean(energies) if energies else None
