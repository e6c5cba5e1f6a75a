"""Which parts of an unfinished reply later text cannot change."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from glibguard.generation import Generation
from glibguard.locators.choices import lettered_options
from glibguard.method.replies import ParsedReply, read
from glibguard.text.discourse import CITATION
from glibguard.text.markdown import Form, split_blocks
from glibguard.text.statements import Role, Statement, split_statements
from glibguard.text.words import split_sentences

LETTER = re.compile(r"[^\W\d_]")
_OPEN_BRACKET = re.compile(r"[\[(【][^\[\]()【】\n]{0,100}\Z")
#: The opposite of a reply that ends here: its line grows long, and a paragraph with a new name and number follows.
#: What reads the same both ways does not depend on what comes next.
_MORE = " goes on for many more words than any fragment has.\n\nIt quizzed Qwyx Vlorp 86413 times."


def settled_statements(parsed: ParsedReply) -> list[Statement]:
    """The first statements, as far as they will be the same in the finished reply. They are placed in the draft."""
    question, reply, limit = parsed.turn.question, parsed.reply, unfinished_from(parsed.reply)
    if not limit:
        return []
    pairs = zip(split_statements(question, reply), split_statements(question, reply + _MORE), strict=False)
    same = [ended for ended, _ in takewhile(lambda pair: pair[0] == pair[1] and pair[0].end <= limit, pairs)]
    while same and same[-1].role is Role.LEAD_IN:
        same.pop()
    return [replace(s, start=s.start + parsed.start, end=s.end + parsed.start) for s in same]


def answers_settled(parsed: ParsedReply, statements: Sequence[Statement]) -> bool:
    """Whether the heuristic's answers lie in these statements, and will be the finished reply's too."""
    if parsed.turn.choices or lettered_options(parsed.turn.question):
        # A conclusion may yet name another label.
        return False
    inside = all(
        any(s.start <= place.start < s.end for s in statements)
        and (place.claim or (0, place.end))[1] <= statements[-1].end
        for place in parsed.answers
    )
    return inside and read(parsed.turn, Generation(parsed.text + _MORE)).answers == parsed.answers


def unfinished_from(reply: str) -> int:
    """Where the last sentence starts, or the fence or table row that it is in. A citation mark starts no sentence."""
    bracket = _OPEN_BRACKET.search(reply, max(0, len(reply) - 101))
    masked = CITATION.sub(lambda found: " " * len(found[0]), reply[: bracket.start()] if bracket else reply)
    at = next((start for start, end in reversed(split_sentences(masked)) if LETTER.search(masked, start, end)), 0)
    line = reply.rfind("\n", 0, at) + 1
    if "|" in reply[line:].partition("\n")[0]:
        at = line
    fences = (block for block in split_blocks(reply) if block.form is Form.FENCE) if re.search("```|~~~", reply) else ()
    return next((block.start for block in fences if block.start <= at < block.end), at)
