"""One turn's passages, prepared for checking any number of statements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from glibguard.conversation import Turn
from glibguard.evidence.figures import Figures
from glibguard.evidence.hypotheses import Hypothesis, situation
from glibguard.evidence.index import Index, Premise
from glibguard.evidence.wording import wording_signals
from glibguard.method.case import Finding
from glibguard.method.posterior import log_odds
from glibguard.models.cache import Pair
from glibguard.text.addresses import find_addresses
from glibguard.text.arithmetic import calculations
from glibguard.text.quantities import Quantity
from glibguard.text.words import first_word
from glibguard.verdict import Evidence

#: Gives entailment, neutral and contradiction for each premise and hypothesis.
Classify = Callable[[Sequence[Pair]], NDArray[np.float32]]
Scores = Mapping[Pair, Sequence[float]]

PREMISE_CHARACTERS = 600
#: The least risk of a claim with a figure or an address that the passages lack, and of one that is refuted.
_UNFOUNDED, _REFUTED = 0.7, 0.42
#: A probability that counts as clear, and one that counts as beyond doubt.
_CLEAR, _CERTAIN = 0.85, 0.95
#: The share of what bears on a claim at which its premise has left nothing out.
_WHOLE = 0.99
#: The most words of a claim whose contradiction, and whose mere lack of support, is taken as read.
_SHORT, _SHORTEST = 15, 11
_MOSTLY_NEW = 0.6
_UNREAD = (0.0, 1.0, 0.0)
#: Factors that a calculation may bring in from common knowledge, such as the months of a year.
_CALENDAR = (7, 12, 24, 52, 60, 100, 365)
_SUREST = 7.0


@dataclass(frozen=True)
class _Trial:
    """A hypothesis, with what the classifier is to read for it."""

    hypothesis: Hypothesis
    premise: Premise
    #: The hypothesis with its figures in the passages' notation.
    text: str
    implied_premise: str
    #: It needs no classifier: it is a sentence of the passages word for word, or nothing but a sum.
    evident: bool

    @property
    def close_pairs(self) -> list[Pair]:
        """What is read for a contradiction."""
        own = [] if self.evident or self.hypothesis.bare else [(self.premise.core, self.text)]
        return [pair for pair in (*own, (self.implied_premise, self.hypothesis.implied)) if all(pair)]


class Dossier:
    """The passages' words and figures, and the findings so far."""

    def __init__(self, turn: Turn) -> None:
        self._passages = turn.passages
        self.index = Index(self._passages)
        self._figures = Figures([passage.text for passage in self._passages])
        self._asked, self._situation = turn.question, situation(turn)
        self._asked_figures = Figures([turn.question])
        self._found: dict[Hypothesis, Finding] = {}

    @cached_property
    def _addresses(self) -> frozenset[str]:
        """Those that a claim may give. A passage's id or title is often its address."""
        texts = [self._asked, *(f"{passage.id} {passage.title} {passage.text}" for passage in self._passages)]
        return frozenset(key for text in texts for address in find_addresses(text) for key in address.implied)

    def findings(self, hypotheses: Sequence[Hypothesis], entail: Classify, contradict: Classify) -> list[Finding]:
        """What the passages say of each. `entail` reads a whole premise, and `contradict` only what is cited."""
        trials = [self._trial(h) for h in dict.fromkeys(hypotheses) if h not in self._found]
        wide = _scores(entail, [pair for trial in trials for pair in self._wide_pairs(trial)])
        close = _scores(contradict, [pair for trial in trials for pair in trial.close_pairs])
        for trial in trials:
            self._found[trial.hypothesis] = self._finding(trial, wide, close)
        return [self._found[hypothesis] for hypothesis in hypotheses]

    def _trial(self, hypothesis: Hypothesis) -> _Trial:
        text = self.index.respelled(self._figures.spelled_as_evidence(hypothesis.text))
        premise = self.index.premise(text, hypothesis.topic, PREMISE_CHARACTERS)
        if hypothesis.working and premise.text:
            premise = replace(premise, text=f"{premise.text} {hypothesis.working}")
        implied = hypothesis.implied and self.index.premise(hypothesis.implied, hypothesis.topic, PREMISE_CHARACTERS)
        # The reason that a reply gives for its yes or no points to the rule that settles it.
        read = [] if not implied else [implied.text] if hypothesis.bare else [implied.core, premise.core]
        evident = _is_a_sum(text) or any(excerpt.text == text and not excerpt.heading for excerpt in premise.cited)
        return _Trial(hypothesis, premise, text, " ".join([*dict.fromkeys(read), self._situation]).strip(), evident)

    def _wide_pairs(self, trial: _Trial) -> list[Pair]:
        """The premise, and with the user's situation also that beside the premise and alone."""
        premises = [] if trial.evident or not trial.premise.text else [trial.premise.text]
        if premises and self._situation:
            premises += [f"{trial.premise.text} {self._situation}", self._situation]
        return [(premise, trial.text) for premise in premises]

    def _finding(self, trial: _Trial, wide: Scores, close: Scores) -> Finding:
        hypothesis, premise = trial.hypothesis, trial.premise
        entailed, *situated = [wide[pair][0] for pair in self._wide_pairs(trial)] or [float(trial.evident)]
        contradicted = close.get((premise.core, trial.text), _UNREAD)[2]
        if situated:
            # A rule may be applied to what the user says of themselves, but their word alone supports nothing.
            entailed = max(entailed, min(situated[0] - situated[1], 1 - contradicted))
        yes, _, no = close.get((trial.implied_premise, hypothesis.implied), _UNREAD)
        agrees, against = (no, yes) if hypothesis.denies else (yes, no)
        if hypothesis.bare:
            entailed, contradicted, against = max(entailed, agrees), against, 0.0
        lacking = self._lacking(hypothesis, premise)
        misaddressed = any(address.key not in self._addresses for address in find_addresses(hypothesis.text))
        unentailed = -log_odds(entailed, _SUREST)
        signals = {
            "evidence_bias": 1.0,
            "unentailed": unentailed,
            # Where the premise left nothing out, there is no other place where the support might be.
            "unentailed_anywhere": max(0.0, unentailed) * premise.complete**2,
            "contradicted": contradicted,
            "implied_contradicted": against,
            "unfounded_figure": float(misaddressed or any(not figure.spelled for figure in lacking)),
            "unfounded_count": float(any(figure.spelled for figure in lacking)),
            **wording_signals(trial.text, premise, self.index, self.index.keys(self._asked)),
        }
        evidence = tuple(
            Evidence(self._passages[e.passage].id, e.start, e.end, self._passages[e.passage].text[e.start : e.end])
            for e in premise.telling
        )
        finding = Finding(signals, entailed, max(contradicted, against), 0.0, evidence)
        return replace(finding, least_risk=_least_risk(finding, trial))

    def _lacking(self, hypothesis: Hypothesis, premise: Premise) -> list[Quantity]:
        """The text's figures that are not given, worked out in the reply, or one step from those beside it."""
        if not (lacking := self._figures.lacking(hypothesis.text, self._asked_figures)):
            return []
        sums = [
            calculation for calculation in calculations(f"{hypothesis.working}\n{hypothesis.text}") if calculation.right
        ]
        worked = [calculation.result for calculation in sums]
        worked += [term for one in sums for term in one.operands if not term.units and term.number in _CALENDAR]
        near = Figures([*(excerpt.text for excerpt in premise.cited), self._asked])
        return [figure for figure in lacking if not any(map(figure.equals, worked)) and not near.derivable(figure)]


def _is_a_sum(text: str) -> bool:
    shown = calculations(text)
    return bool(shown) and first_word(f"{text[: shown[0].start]} {text[shown[-1].end :]}") is None


def _least_risk(finding: Finding, trial: _Trial) -> float:
    """The floor that a decisive sign sets. The classifiers often reject a sound summary of several sentences, so a
    rejection is decisive only for a short claim, or one that is mostly in words that its premise lacks."""
    signals, words = finding.signals, len(trial.hypothesis.text.split())
    if signals["unfounded_figure"] or not trial.premise.text:
        return _UNFOUNDED
    contradicted = signals["implied_contradicted"] > _CLEAR or (finding.contradicted > _CLEAR and words <= _SHORT)
    invented = finding.entailed < 1 - _CLEAR and signals["new_words"] >= _MOSTLY_NEW
    unsaid = invented or (finding.entailed < 1 - _CERTAIN and words <= _SHORTEST)
    # A lead-in is half a sentence, which nothing entails.
    refuted = contradicted or (unsaid and trial.premise.complete > _WHOLE and not trial.text.endswith(":"))
    return _REFUTED if refuted and not signals["remark_bias"] else 0.0


def _scores(classify: Classify, pairs: Sequence[Pair]) -> Scores:
    distinct = list(dict.fromkeys(pairs))
    return dict(zip(distinct, classify(distinct).tolist() if distinct else (), strict=True))
