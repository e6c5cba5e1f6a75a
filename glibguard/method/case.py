"""A draft under examination: its claims and their spans, with what is known about each so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from glibguard.engine.request import Request
from glibguard.generation import Generation
from glibguard.locators.base import Location
from glibguard.method.replies import ParsedReply
from glibguard.method.risk import RiskModel, Signals, Terms
from glibguard.models.cache import PairCache
from glibguard.text.statements import Statement
from glibguard.verdict import Basis, Evidence, Posterior

#: Up to this risk from the evidence, a claim that the classifier finds entailed counts as supported.
SUPPORTED = 0.4
#: The risk of a claim whose arithmetic is wrong.
MISCALCULATED = 0.99
_KNEE = 0.75


@dataclass(frozen=True)
class Finding:
    """What the passages say of one claim."""

    #: Signs of doubt, by the names of their weights. Higher is riskier.
    signals: Mapping[str, float]
    #: The classifier's probabilities, from 0 to 1.
    entailed: float
    contradicted: float
    #: A risk that no weights can talk the claim below, because one sign is decisive.
    least_risk: float
    evidence: tuple[Evidence, ...]


@dataclass
class OpenSpan:
    """A span whose risk may still change."""

    location: Location
    signals: Signals
    #: It answers the question, so whole samples can be compared with it.
    answers: bool
    risk: float = 0.0
    terms: Terms = field(default_factory=dict)
    posterior: Posterior | None = None
    #: How many samples were drawn for it.
    drawn: int = 0
    #: The earlier span that it repeats. A model copies itself with confidence, so the doubt is that span's.
    repeats: "OpenSpan | None" = None

    @property
    def source(self) -> "OpenSpan":
        """The span whose risk counts for this one."""
        return self.repeats if self.repeats and self.repeats.risk > self.risk else self

    def rate(self, model: RiskModel, samples: int = 0) -> None:
        """Set the risk, after this many samples have formed the posterior."""
        self.terms = model.terms(self.signals, samples, self.posterior.answer_mass if self.posterior else 0.0)
        self.risk = model.risk(self.terms)


@dataclass
class OpenClaim:
    """A claim whose risk may still change. Its statement is placed in the whole draft."""

    statement: Statement
    spans: list[OpenSpan]
    finding: Finding | None = None
    #: The risk from the finding alone.
    evidence_risk: float = 0.0
    shows_working: bool = False
    miscalculated: bool = False
    #: The highest risk that the generator's doubt may give, for a claim that has a finding.
    doubt_limit: float = 0.0

    @property
    def answers(self) -> bool:
        """Whether it holds an answer to the question."""
        return any(span.answers for span in self.spans)

    @property
    def riskiest(self) -> OpenSpan:
        """The span that the generator doubts most. Beside evidence, only its doubt of an answer counts."""
        spans = self.spans if self.finding is None or not self.answers else [s for s in self.spans if s.answers]
        return max((span.source for span in spans), key=lambda span: span.risk)

    @property
    def risk(self) -> float:
        """The probability that the claim is wrong."""
        if self.miscalculated:
            return MISCALCULATED
        if self.finding is None:
            return self.riskiest.risk
        # Doubt counts in full until it nears its limit, and keeps its order from there on.
        knee = _KNEE * self.doubt_limit if self.doubt_limit < 1 else 0.0
        doubt = np.interp(self.riskiest.risk, (0.0, knee, 1.0), (0.0, knee, self.doubt_limit))
        return max(self.evidence_risk, float(doubt))

    @property
    def lacks_support(self) -> bool:
        """Whether it has evidence that does not bear it out. A remark on the reply itself needs none."""
        if self.finding is None or self.basis is Basis.SUPPORTED:
            return False
        return self.evidence_risk > SUPPORTED or not self.finding.signals["remark_bias"]

    @property
    def terms(self) -> Terms:
        """The terms of what its risk chiefly rests on."""
        return self.riskiest.terms if self.finding is None else self.finding.signals

    @property
    def basis(self) -> Basis:
        """What the risk rests on."""
        if self.finding is None:
            return Basis.MEMORY
        if self.evidence_risk <= SUPPORTED and self.finding.entailed > 0.5 and not self.miscalculated:
            return Basis.SUPPORTED
        return Basis.CONTRADICTED if self.finding.contradicted > 0.5 or self.miscalculated else Basis.UNSUPPORTED

    def rate(self, model: RiskModel, finding: Finding) -> None:
        """Take what the passages say."""
        self.finding = finding
        self.evidence_risk = max(model.risk(finding.signals), finding.least_risk)


@dataclass
class Case:
    """A draft, its claims, and the samples drawn so far."""

    request: Request
    draft: Generation
    parsed: ParsedReply
    model: RiskModel
    #: The judge's support for pairs of texts, in the light of the question.
    support: PairCache[float]
    claims: list[OpenClaim] = field(default_factory=list)
    #: Whole samples, and samples that go on from a place in the draft.
    samples: list[Generation] = field(default_factory=list)
    branches: list[Generation] = field(default_factory=list)

    @property
    def spans(self) -> list[OpenSpan]:
        """Every claim's spans, in order."""
        return [span for claim in self.claims for span in claim.spans]

    @property
    def answers(self) -> list[OpenSpan]:
        """The spans that answer the question."""
        return [span for span in self.spans if span.answers]

    def text_of(self, span: OpenSpan) -> str:
        """A span's characters."""
        return self.draft.text[span.location.start : span.location.end]


def mean_energy(samples: Sequence[Generation]) -> float | None:
    """The paper's query-level energy: the mean of Eq. 5 over the samples."""
    energies = [energy for sample in samples if (energy := sample.trace.energy) is not None]
    return fmean(energies) if energies else None
