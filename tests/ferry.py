"""A reply with one wrong claim, which holds a canary, for the tests of each interface that serves trimmed replies."""

from scripted import Literal, scripted_guard

from glibguard import Verifier

ASKED, CANARY = "Tell me about the ferry.", "Zanzibarnacle"
SOUND, WRONG, ALSO = "The ferry sails daily.", f"Captain {CANARY} commands it.", "Tickets are sold on board."
DRAFT, TRIMMED = f"{SOUND} {WRONG} {ALSO}", f"{SOUND} [withheld] {ALSO}"
PASSAGES = [{"id": "ferry.md", "text": SOUND}, {"id": "fares.md", "text": ALSO}]


def trimming(draft=DRAFT, **settings):
    return scripted_guard(draft, verifier=Verifier(Literal()), **settings)


def cited(verdict):
    """The passages that each claim of a verdict's dictionary cites."""
    return [[each["passage"] for each in claim["evidence"]] for claim in verdict["claims"]]
