"""What a withheld reply in the history means for the next turn, and for what the model is shown."""

from collections.abc import Sequence
from dataclasses import replace

from glibguard.policy import GhostGuard
from glibguard.turn.conversation import Intent, Turn
from glibguard.turn.messages import Message, Part, parts_of, with_parts


def without_abstentions(messages: Sequence[Message], abstention: str) -> tuple[Message, ...]:
    """The messages without our abstentions. A small model imitates whatever stands in their place, too.

    The question moves into the user's next message, so that roles still alternate and a follow-up keeps its meaning.
    """
    shown: list[Message] = []
    asked: list[Part] = []
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        if message["role"] == "user" and asked and not (following and _abstains(following, abstention)):
            shown.append(with_parts(message, [*asked, "Now: ", *parts_of(message)]))
            asked = []
        elif not _abstains(message, abstention):
            shown.append(message)
        elif shown and shown[-1]["role"] == "user" and following and following["role"] == "user":
            asked += ["Earlier, I asked: ", *parts_of(shown.pop()), "\n\n"]
        else:
            # After a tool's result, a template expects the assistant.
            shown.append({**message, "content": "Noted."})
    return tuple(shown)


def _abstains(message: Message, abstention: str) -> bool:
    return bool(message["role"] == "assistant" and message["content"].strip() == abstention.strip())


def follows_withheld(turn: Turn, policy: GhostGuard) -> bool:
    """Whether the last reply was trimmed, or was an abstention."""
    reply = turn.last_reply.strip()
    return reply == policy.abstention_message.strip() or policy.gap_mark in reply


def follow_up(turn: Turn) -> Turn:
    """A turn after a withheld one, as it is checked. The model may well answer the earlier question now."""
    if turn.intent is Intent.CHAT:
        return replace(turn, question=f"{turn.last_question}\n{turn.question}".strip(), intent=Intent.UNCLEAR)
    return replace(turn, intent=Intent.WRITE) if turn.intent is Intent.INVENT else turn
