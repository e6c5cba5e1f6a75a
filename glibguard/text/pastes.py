"""Taking apart a message in which a person has put a text and a question together.

A text is *marked* if the user presents it as a source, by enclosing it or by pointing at it. Only a marked text can
support a claim, so whatever the few patterns here miss is at most unmarked.
"""

import re
from dataclasses import dataclass

from glibguard.text.quantities import find_quantities
from glibguard.text.questions import Wants, is_question, read_question
from glibguard.text.words import split_sentences

# Lengths, in characters. A question stands at one end of a message, so only the ends are read.
_END = 1200
#: What a user adds around a question: a greeting, "Keep it short", options to choose from.
_REMARK = 200
#: Shorter text is a remark, unless it is marked.
_PASSAGE, _MARKED_PASSAGE = 150, 30
#: A quiz clue and a word problem are no longer than these.
_CLUE, _WORD_PROBLEM = 300, 800

_COLONS = (":", "：")
_OPENING = re.compile(r"""```.*\n|\"\"\"|'''|^-{3,}$|<(\w+)(?: [^<>\n]*)?>|(?:^|(?<=[?:.] )|(?<=：))["'“„«「]""", re.M)
_CLOSING = {"“": "”", "„": "“", "«": "»", "「": "」"}
_LABEL = re.compile(r"\A(?:q|question): *|\s+(?:a|answer):\Z", re.IGNORECASE)
_PROGRAM = re.compile(r"```(?!(?:te?xt|plaintext|markdown|md|json|csv|ya?ml|xml)\b)\w+\n")
_POLITE = r"(?:can|could|would|will) you"
#: A request to report what a text says. To translate, correct or continue it is no claim about anything.
_REPORTS = (
    rf"(?:^\W*|, |\b(?:please|and|{_POLITE}) )(?:summari[sz]e|sum (?:\w+ )?up|tl;?dr|tell me|extract|explain"
    r"|(?:write|give) (?:\w+ ){0,4}(?:summary|overview)|fasse|r[eé]s[uú]me|riassumi)\b|总结|要約して|요약해"
    r"|^what\b.*\bthis:$"
)
_REQUEST = re.compile(rf"(?P<report>{_REPORTS})|\b{_POLITE}\b", re.IGNORECASE)
_POINTS = re.compile(
    r"\b(?:the|this|these|following|d[ei][rmne]|diese\w?|im|el|est[ea]|le|ce) (?:(?:kon|con)?te[xk]s?t[eo]?|passages?"
    r"|articles?|artikel|do[ck]ument[os]?|excerpts?|paragraphs?|transcripts?)\b(?! (?:of|that)\b)"
    r"|\b(?:according to|based on|read|summari[sz]e) (?:this|the following)\b|\bthe (?:\w+ )?(?:above|below)\b"
    r"|^context:$|\b(?:says?|reads?|wrote|states?|(?:found|copied|got) this\b.*):$|上文|下文|文中|这段|上記",
    re.IGNORECASE,
)
#: A question whether the text is true, which the text cannot settle.
_DOUBTS = re.compile(
    r"\b(?:this|that|it|following|above|below)\b.{0,20}\b(?:true|correct|accurate|right|wrong|false)\W*$"
    r"|\bfact.?check|\bstimmt das|\bes (?:esto )?(?:cierto|verdad)|\best-ce vrai|是真的吗|对吗",
    re.IGNORECASE,
)
_FIRST_PERSON = re.compile(
    r"(?:^|(?<=[a-z,] ))(?<!War )I\b(?![-.])|(?i:\b(?:my|ich|meine?|yo|je|mon)\b|^we |^you are )|我(?![们国])"
)


@dataclass(frozen=True)
class SplitMessage:
    """A user's message, taken apart."""

    question: str
    #: `None` if it holds none, and empty if a template has a place for one that nothing fills.
    passage: str | None = None
    #: Nothing presents the passage as a source, so it may be only what the user believes.
    unmarked: bool = False


def split_paste(message: str, *, needs_question: bool = True) -> SplitMessage | None:
    """The question and the text that was pasted with it. In an earlier message, a text may stand alone."""
    found = None if holds_program(message) else _enclosed(message) or _beside_question(message, needs_question)
    return None if found is None or _DOUBTS.search(found.question[-_END:]) else found


def holds_program(text: str) -> bool:
    """Whether a text has a fence that names a programming language."""
    return bool(_PROGRAM.search(text))


def points_at_text(sentence: str) -> bool:
    """Whether it refers to a text at hand, as "According to the article" and "My lease says:" do."""
    return bool(_POINTS.search(sentence))


def asks(sentence: str) -> bool:
    """Whether it is a question or a request to report on something, and no other request."""
    requests = [request.lastgroup for request in _REQUEST.finditer(sentence)]
    return "report" in requests if requests else is_question(sentence)


def _enclosed(message: str) -> SplitMessage | None:
    """A text between quotation marks, tags or fences, with a question outside them."""
    if not (opening := _OPENING.search(message, 0, 2 * _REMARK)):
        return None
    mark = f"</{opening[1]}>" if opening[1] else "```" if opening[0].startswith("```") else opening[0]
    text, closed, after = message[opening.end() :].rpartition(_CLOSING.get(mark, mark))
    sides = [message[: opening.start()].strip(), after.strip()]
    asking = [side for side in sides if len(side) < _END and any(asks(side[a:b]) for a, b in _sentences(side))]
    # A short quotation is a title or a line that the question is about, and one in a long text is a part of that.
    least = _MARKED_PASSAGE if len(mark) > 1 or any(map(points_at_text, sides)) else _PASSAGE
    if closed and asking and _size(text) >= least and sum(map(len, sides)) <= (_END if len(mark) > 1 else _REMARK):
        return SplitMessage("\n".join(asking), text.strip())
    return None


def _beside_question(message: str, needs_question: bool) -> SplitMessage | None:
    head, tail = question_end(message), _question_start(message)
    if head and tail:
        # The question that ends a pasted email is not the user's, nor is the one that heads a list of them.
        head, tail = (head, None) if message[:head].endswith(_COLONS) else (None, tail)
    question, text = (message[tail:], message[:tail]) if tail else (message[: head or 0], message[head or 0 :])
    if not question and (needs_question or "?" in message[-_REMARK:]):
        return None
    question = _LABEL.sub("", question)
    runs_on, text = text.strip(" \t") == text.strip(), text.strip()
    # Words such as "Here is the article:" are no part of the text.
    opening = text[: _sentences(text)[0][1]] if text else ""
    introduced = points_at_text(opening) and (opening.endswith(_COLONS) or opening.startswith("Read "))
    handed_over = introduced or question.endswith(_COLONS)
    # A few words in the first person are the user's own, unless they ask for a report on them.
    is_source = _size(text) >= _PASSAGE or not _is_own_voice(text) or bool(_REQUEST.search(question))
    if not (handed_over or (points_at_text(question) and is_source)):
        return unmarked_paste(question, text, runs_on=runs_on)
    passage = text[len(opening) * introduced :].strip()
    return SplitMessage(question, passage) if len(passage) >= _MARKED_PASSAGE else None


def unmarked_paste(question: str, text: str, *, runs_on: bool = False) -> SplitMessage | None:
    """A text that nothing marks as a source, unless it is part of the question. `runs_on`: they share a line.

    Such a text never supports a claim, so it need not be a document. But it can count against one, and the right
    answer often differs from what a word problem or a user's own account says.
    """
    size = _size(text)
    is_clue = runs_on and size < _CLUE and len(split_sentences(text)) < 3 and not text.endswith(("}", "]"))
    if size < _PASSAGE or is_clue or holds_program(text) or _is_own_voice(text):
        return None
    return None if size < _WORD_PROBLEM and _is_word_problem(question, text) else SplitMessage(question, text, True)


def question_end(message: str) -> int | None:
    """Where the question that opens a message ends, if one does."""
    end = None
    for start, stop in _sentences(message):
        sentence = message[start:stop]
        if start <= (end or 0) + _REMARK and "\n" not in message[end or start : start] and asks(sentence):
            end = stop
        elif end or start > _REMARK:
            break
        if sentence.endswith(_COLONS) and (end or points_at_text(sentence)):
            # The text has begun, and any question in it is its own.
            break
    return end if end and len(message) - end > min(end, _PASSAGE) else None


def _question_start(message: str) -> int | None:
    """Where the question that closes a message starts, if one does. A remark or some options may follow it."""
    offset, found, after = max(0, len(message) - _END), None, 0
    ending = message[offset:]
    for start, stop in reversed(split_sentences(ending, typed=True)):
        if asks(ending[start:stop]) and "\n" not in ending[stop : found or stop]:
            found, after = start, len(ending) - stop
        elif found or len(ending) - start > _REMARK:
            break
    if not found or after > offset + found:
        return None
    # The question's line may begin with what the user has to add, such as "I bought it in May."
    line = ending.rfind("\n", max(0, found - _REMARK), found) + 1
    return offset + (line if 2 * line > found and _FIRST_PERSON.search(ending[line:found]) else found)


def _sentences(text: str) -> list[tuple[int, int]]:
    return split_sentences(text[:_END], typed=True, colons=True)


def _is_own_voice(text: str) -> bool:
    """Whether a text's longest paragraph opens in the first person, or keeps returning to it."""
    text = max(text.split("\n\n"), key=len)[:_END]
    personal = [bool(_FIRST_PERSON.search(text[start:stop])) for start, stop in split_sentences(text)]
    return any(personal[:1]) or 5 * sum(personal) > len(personal)


def _is_word_problem(question: str, text: str) -> bool:
    """Whether the question may want a number, and the text is prose that mostly gives numbers other than years."""
    wants = read_question(question[-_END:]).wants
    if (wants and Wants.NUMBER not in wants) or any(mark in text for mark in "|{\t"):
        return False
    sentences = [text[start:stop] for start, stop in split_sentences(text)]
    return sum(map(_gives_amount, [*sentences, question[-_END:]])) >= (0.5 if wants else 0.75) * len(sentences)


def _gives_amount(sentence: str) -> bool:
    return any(found.is_amount and not 1000 < found.number < 2100 for found in find_quantities(sentence, vague=True))


def _size(text: str) -> int:
    """A length that is fair to Chinese and Japanese, whose characters say about three times as much."""
    return len(text) + 2 * sum(character >= "\u3040" for character in text[:_END])
