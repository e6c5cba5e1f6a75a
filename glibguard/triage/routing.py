"""Whether a turn's reply is checked, and as what."""

from dataclasses import replace

from glibguard.errors import failing
from glibguard.policy import GhostGuard
from glibguard.triage.base import IntentTriage, Triage
from glibguard.triage.history import follow_up, follows_withheld
from glibguard.turn.conversation import Intent, Turn


def needs_check(turn: Turn, policy: GhostGuard, triage: Triage) -> bool:
    """Whether the turn's reply might be withheld."""
    if policy.check_every_turn or not turn.question or follows_withheld(turn, policy):
        return True
    reads_intent = isinstance(triage, IntentTriage)
    # A poem may follow a question about documents, which only a triage that knows intents can tell.
    if turn.context is not None and not turn.unmarked and not (turn.inherited and reads_intent):
        return True
    with failing("triage"):
        # Only the reply shows whether "Look at this" led to a pleasantry, or to claims about the image.
        return (turn.brings_image and reads_intent) or bool(triage.needs_check(turn))


def classify(turn: Turn, policy: GhostGuard, triage: Triage) -> Turn:
    """The turn as its reply is checked, if it is."""
    if policy.check_every_turn or not turn.question:
        return turn
    withheld, found = follows_withheld(turn, policy), turn
    with failing("triage"):
        if isinstance(triage, IntentTriage):
            found = triage.classify(turn)
        elif (withheld or turn.context is not None) and not triage.needs_check(turn):
            found = replace(turn, intent=Intent.CHAT)
    if turn.brings_image and found.intent not in (Intent.CHAT, Intent.INVENT):
        # Triage reads only the words. What is written from an image says what is in it, like an answer.
        found = turn
    if withheld:
        return follow_up(found)
    if turn.brings_image:
        return replace(found, intent=Intent.UNCLEAR) if found.intent is Intent.CHAT else found
    # Whoever insists on checking fiction means all of it.
    return replace(found, intent=Intent.ASK) if found.intent is Intent.INVENT else found
