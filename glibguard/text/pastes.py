"""Taking apart a message in which a person has put a text and a question together."""

import re
from dataclasses import dataclass
from itertools import pairwise

from glibguard.text.cues import (
    announces_text,
    asks,
    doubts,
    introduces_text,
    is_personal,
    is_request,
    points_at_text,
    says_we,
)
from glibguard.text.questions import Wants, read_question
from glibguard.text.words import Kind, content_keys, split_sentences, split_words

# Lengths, in characters. A question stands at one end of a message, so only the ends are read.
_END = 1200
#: What a user adds around a question: a greeting, "Keep it short", options to choose from.
_REMARK = 200
#: Shorter text is a remark, unless something marks it as a source.
_PASSAGE = 150
_MARKED_PASSAGE = 30
#: A quiz clue runs straight on into its question, and has a sentence or two.
_CLUE = 300
#: Longer text is seldom a word problem or a list of wishes.
_TYPED = 800

#: Where a sentence also ends: before lower case, after a footnote's mark or a record, and in other scripts.
_BREAK = re.compile(r"(?<=\w{3}[.!])\s+(?=[a-z])|(?<=[\]}|])\s+(?=[A-Z][^|]{0,200}$)|(?<=\?)\s+|(?<=[؟।])")
_BREAK_OR_COLON = re.compile(rf"{_BREAK.pattern}|(?<=:)\s+|(?<=：)")
_LABEL = re.compile(
    r"\A(?:q|(?:my )?question|frage|pregunta|问题) ?[:：]\s*|\A#+ question\s+|\s+(?:a|answer):\Z", re.IGNORECASE
)
_OPENING = re.compile(r"""```.*\n|```|\"\"\"|'''|^-{3,}$|<(\w+)(?: [^<>\n]*)?>|(?<!\w)["'‘“„«]|[“「]""", re.MULTILINE)
_CLOSING = {"‘": "’", "“": "”", "„": "“", "«": "»", "「": "」"}
_PROGRAM = re.compile(r"```(?!(?:te?xt|plaintext|markdown|md|json|csv|ya?ml|xml)\b)\w+\n")
_QUOTE_MARKS = re.compile(r'"[^"\n]*"|“[^“”]*”|„[^„“]*“|«[^«»]*»|「[^「」]*」')
#: Headers and speakers' names, or a letter's salutation. Whoever says "I" under them is not the user.
_CORRESPONDENCE = re.compile(r"^\w[\w ]{0,20}: .*\n+\w[\w ]{0,20}: |\A\w+ [A-Z][\w. ]{1,30},\n", re.MULTILINE)
_YEAR = re.compile(r"(?<![\d$€£,.])(?:1[0-9]|20)\d\d(?!\d)")
_MULTIPLE = re.compile(r"\b(?:twice|half|double|triple|dozen)\b", re.IGNORECASE)
#: A table, or JSON.
_RECORD = re.compile(r"[|{\t]")


@dataclass(frozen=True)
class Parts:
    """A user's message, taken apart."""

    question: str
    #: `None` if it holds none, and empty if a template has a place for one that nothing fills.
    passage: str | None = None
    #: Nothing presents the passage as a source, so it may be only what the user believes.
    unmarked: bool = False


def split_paste(message: str, *, needs_question: bool = True) -> Parts | None:
    """The question and the text that was pasted with it, if there is one. In an earlier message, a text may stand
    alone."""
    if parts := _quoted(message):
        return None if doubts(parts.question[-_END:]) else parts
    head, tail = question_end(message), _question_start(message)
    if head and tail:
        apart = "\n" in message[:tail][len(message[:tail].rstrip()) :]
        if announces_text(message[:head].rstrip()) and not apart:
            # The question that ends an email is not the user's.
            tail = None
        elif not announces_text(message[:head].rstrip()):
            # Nor is the one that heads a list of questions and answers.
            head = None
    before, text, after = message[: head or 0].strip(), message[head or 0 : tail], message[tail:] if tail else ""
    question = "\n".join(_LABEL.sub("", part) for part in (before, after) if part)
    if doubts(question) or not (question or (not needs_question and "?" not in message[-_REMARK:])):
        return None
    runs_on, text = text.strip(" \t") == text.strip(), text.strip()
    start = _introduction(text)
    named = start or text.startswith("> ") or points_at_text(question)
    handed_over = start or before.endswith((":", "：")) or (named and is_request(question))
    if not handed_over and _size(text) < _PASSAGE and _is_own_voice(text):
        return None
    if named or (announces_text(before) and _size(text) >= _PASSAGE):
        passage = _unwrapped(text[start:].strip())
        return Parts(question, passage) if len(passage) >= _MARKED_PASSAGE and not holds_program(text) else None
    return unmarked_paste(question, text, runs_on=runs_on)


def unmarked_paste(question: str, text: str, *, runs_on: bool = False) -> Parts | None:
    """A text that nothing marks as a source, unless it is part of the question. `runs_on` means that it shares a line
    with the question.

    Such a text never supports a claim, so it need not be a document. But it can count against one, and the right
    answer often differs from what a word problem or a user's own account says.
    """
    size, asked = _size(text), question[-_END:]
    is_clue = runs_on and size < _CLUE and len(split_sentences(text)) < 3 and not text.endswith(("}", "]"))
    if size < _PASSAGE or is_clue or holds_program(text) or _is_own_voice(text):
        return None
    if size < _TYPED and ((says_we(asked) and says_we(text)) or _is_wish(asked, text) or _is_word_problem(asked, text)):
        return None
    return Parts(question, text, unmarked=True)


def holds_program(text: str) -> bool:
    """Whether a text has a fence that names a programming language."""
    return bool(_PROGRAM.search(text))


def question_end(message: str) -> int | None:
    """Where the question that opens a message ends, if one does."""
    end = None
    for start, stop in _sentences(message, 0, _END):
        sentence = message[start:stop]
        if start <= (end or 0) + _REMARK and "\n" not in message[end or start : start] and asks(sentence):
            end = stop
            if sentence.endswith((":", "：")):
                break
        elif end or start > _REMARK:
            break
        elif introduces_text(sentence) and (not points_at_text(sentence) or message[stop : stop + 1] == "\n"):
            # The text has begun, and any question in it is its own.
            break
    if end is None:
        return None
    line = message.find("\n", end, end + _REMARK)
    if line > 0 and not message[:end].endswith((":", "：")) and is_personal(message[end:line].strip()):
        end = line
    return end if len(message) - end > min(end, _PASSAGE) else None


def _question_start(message: str) -> int | None:
    """Where the question that closes a message starts, if one does."""
    start, rest = None, 0
    for begin, stop in reversed(_sentences(message, max(0, len(message) - _END), len(message), _BREAK)):
        sentence = message[begin:stop]
        if asks(_LABEL.sub("", sentence)) and "\n" not in message[stop : start or stop]:
            start, rest = begin, len(message) - stop
        elif start or len(message) - begin > _REMARK:
            break
    if not start or rest > start:
        return None
    # The question's line may begin with what the user has to add, such as "I bought it in May."
    line = message.rfind("\n", max(0, start - _REMARK), start) + 1
    return line if 2 * line > start and is_personal(message[line:start].strip()) else start


def _sentences(text: str, start: int, stop: int, breaks: re.Pattern[str] = _BREAK_OR_COLON) -> list[tuple[int, int]]:
    """The sentences in a part of a text. By default, words that end in a colon are one."""
    found = []
    for first, last in split_sentences(text[start:stop]):
        cuts = [edge for gap in breaks.finditer(text, start + first, start + last) for edge in gap.span()]
        found += list(pairwise([start + first, *cuts, start + last]))[::2]
    return [(first, last) for first, last in found if first < last]


def _introduction(text: str) -> int:
    """Where a text starts, if words such as "Here is the lease:" come first, and otherwise 0."""
    for start, stop in _sentences(text, 0, _END)[:3]:
        sentence = text[start:stop]
        if stop < min(len(text), _REMARK) and (not start or sentence[-1] in ":：") and introduces_text(sentence):
            # After "Some context:" or "About my contract:", the user may well go on speaking.
            return stop if points_at_text(sentence) or not _is_own_voice(text[stop:].lstrip()) else 0
    return 0


def _unwrapped(text: str) -> str:
    """A text without the quotation marks around it."""
    inside = _quotation(text, 0)
    return text[inside[1] : inside[2]].strip() if inside and inside[3] == len(text) else text


def _quotation(text: str, at: int) -> tuple[int, int, int, int] | None:
    """The start and end of the mark that opens at a place, and of the last one that closes it."""
    if not (opening := _OPENING.match(text, at)):
        return None
    mark = f"</{opening[1]}>" if opening[1] else "```" if opening[0].startswith("```") else opening[0]
    mark = _CLOSING.get(mark, mark)
    end = text.rfind(mark, opening.end())
    # An apostrophe, or a quotation in the question after the text, does not close it.
    while end > max(0, len(text) - _END) and len(mark) == 1 and not _closes(text, end):
        end = text.rfind(mark, opening.end(), end)
    return (at, opening.end(), end, end + len(mark)) if end > 0 else None


def _closes(text: str, at: int) -> bool:
    after = text[at + 1 : at + _END]
    return not (text[at - 1].isspace() or re.match(r"[a-zA-Z]| [a-z]+\?|\?", after))


def _quoted(message: str) -> Parts | None:
    """A text between quotation marks, tags or fences, with a question outside them."""
    for opening in list(_OPENING.finditer(message, 0, _END))[:4]:
        if not (found := _quotation(message, opening.start())) or len(message) - found[3] > _END:
            continue
        before, after = message[: found[0]].strip(), message[found[3] :].strip()
        text = message[found[1] : found[2]].strip()
        if _PROGRAM.match(opening[0]):
            return None
        # Where a record or a long text lies outside the marks, that is the paste, and this is a quotation in it.
        room = 2 * _REMARK if len(opening[0]) == 1 else _END
        if "{" in before or len(before) + len(after) > room or _is_prose(before, after):
            continue
        sides = [side for side in (before, after.lstrip(",.;:-—，。 ")) if side]
        asking = [side for side in sides if any(asks(side[a:b]) for a, b in _sentences(side, 0, _END))]
        if before and after and asks(whole := f"{before} … {after}") and len(split_sentences(whole)) == 1 > len(asking):
            asking = [whole]
        marked = len(opening[0]) > 1 or introduces_text(before) or points_at_text(after)
        # A quotation inside a sentence is a title or a line that the question is about.
        stands_alone = not before or before[-1] in ".?!:：。？" or "\n" in message[len(before) : found[0]]
        if asking and _size(text) >= (_MARKED_PASSAGE if marked else _PASSAGE if stands_alone else _END):
            return Parts(_LABEL.sub("", "\n".join(asking)), text)
    return None


def _is_prose(before: str, after: str) -> bool:
    """Whether the words around a quotation are a text of their own."""
    sentences = [side[a:b] for side in (before, after) for a, b in split_sentences(side)]
    told = [s for s in sentences if not (asks(s) or points_at_text(s) or is_personal(s))]
    return sum(map(len, told)) >= _PASSAGE


def _is_own_voice(text: str) -> bool:
    """Whether a text's longest paragraph opens in the first person, or keeps returning to it. Quoted speech does not
    count."""
    if _CORRESPONDENCE.search(text[:_END]):
        return False
    text = _QUOTE_MARKS.sub("", max(text.split("\n\n"), key=len)[:_END])
    personal = [is_personal(text[start:stop]) for start, stop in split_sentences(text)]
    return any(personal[:1]) or 5 * sum(personal) > len(personal)


def _is_wish(question: str, text: str) -> bool:
    """Whether a text has no word of the question and no year, as "Keep it cheap" has none."""
    asked, told = ({key[:5] for key in content_keys(part)} for part in (question, text))
    return bool(question) and asked.isdisjoint(told) and not _YEAR.search(text)


def _is_word_problem(question: str, text: str) -> bool:
    """Whether the question may want a number, and the text mostly gives quantities to work with."""
    wants = read_question(question).wants
    if (wants and Wants.NUMBER not in wants) or _RECORD.search(text):
        return False
    sentences = [text[start:stop] for start, stop in split_sentences(text)]
    counting = sum(map(_gives_quantity, [*sentences, question]))
    return counting >= (0.5 if wants else 0.75) * len(sentences)


def _gives_quantity(sentence: str) -> bool:
    words = split_words(_YEAR.sub("", sentence))
    return bool(_MULTIPLE.search(sentence)) or any(word.kind is Kind.NUMBER for word in words)


def _size(text: str) -> int:
    """A length that is fair to Chinese and Japanese, whose characters say about three times as much."""
    return len(text) + 2 * sum(character >= "\u3040" for character in text[:_END])
