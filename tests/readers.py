"""A verifier whose judgement a test can foresee, for the tests of what the pipeline does with a judgement."""

from dataclasses import dataclass, field, replace

from glibguard import Verifier
from glibguard.claims.citations import Numbering
from glibguard.verdict import Evidence
from glibguard.verifiers.checking import EvidenceCheck
from glibguard.verifiers.verification import Verification

REMARKS = (
    *("I hope this helps!", "Hello there!", "Enjoy!", "You're welcome!", "Let me think.", "Is it red?"),
    *("The ferry", "Here is the list:", "Boat, Port", "Meet Zorblax", "Meet the TrailMate 2."),
)
REFUSALS = ("I don't know.", "I couldn't find anything about dogs in the documents provided.")
#: In log-odds: as sure as a classifier can be.
_SURE = 7.0


@dataclass
class ScriptedReader:
    """A source supports just the pieces that it contains, and contradicts those whose denial it contains."""

    remarks: tuple = REMARKS
    refusals: tuple = REFUSALS
    #: For a piece's text, the sentence that says otherwise.
    denials: dict = field(default_factory=dict)
    #: For a piece's text, the log-odds that it is wrong, whatever the sources say.
    doubts: dict = field(default_factory=dict)
    name: str = "scripted"
    remote: bool = False

    def read(self, request, pieces):
        return [self._verify(request.turn, piece) for piece in pieces]

    def _verify(self, turn, piece):
        text = Numbering(turn.passages).read(piece.text)[0]
        if text in self.remarks or text in self.refusals:
            return Verification(_features(-_SURE), asserts_nothing=text in self.remarks, declines=text in self.refusals)
        if denied := _places(turn, self.denials.get(text)):
            return Verification(_features(_SURE), contradicted=1.0, evidence=denied)
        held = _places(turn, text)
        return Verification(_features(self.doubts.get(text, -_SURE if held else _SURE)), evidence=held)


def _features(wrong):
    return {"classifier_bias": 1.0, "classifier_wrong": wrong}


def _places(turn, text):
    found = ((passage, passage.text.find(text)) for passage in turn.sources if text)
    return tuple(Evidence(passage.id, at, at + len(text), text) for passage, at in found if at >= 0)


def scripted_verifier(reader=None, **script):
    """A `Verifier` that never loads the cross-encoder. The exact matches still count."""
    verifier, check = Verifier(), EvidenceCheck(reader := reader or ScriptedReader(**script))
    # It also stands in where the local model says which pieces of a reply from memory assert nothing.
    check._local = reader
    verifier.checker = replace(verifier.checker, verifier=check)
    return verifier
