"""A small model that gets the ferry wrong and a large one that gets it right, for the tests of a fallback."""

from ferry import PASSAGES, SOUND, WRONG
from scripted import Literal, scripted_guard, written

from glibguard import Verifier

GROUNDED = {"context": PASSAGES}


def tier(name, draft, **settings):
    guard = scripted_guard(draft, verifier=Verifier(Literal()), monitored=True, **settings)
    guard.backend.identity["model"] = name
    return guard


def pair(small=WRONG, large=SOUND, **settings):
    return tier("small", small, fallback=tier("large", large), **settings)


def in_turn(*drafts):
    """A script that writes these drafts, one for each request."""
    left = iter(drafts)
    return lambda request: written(next(left))
