"""Wording a reply's statements for a classifier, in the light of the question and of what precedes them."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from glibguard.conversation import Intent, Turn
from glibguard.text.arithmetic import calculations
from glibguard.text.lexicon import NO, YES
from glibguard.text.questions import read_question
from glibguard.text.statements import Statement
from glibguard.text.words import Kind, content_keys, fold, language, split_sentences, split_words

_LONGEST_QUESTION = 300
#: A first statement with no more words than this, and none of the question's, is a bare answer.
_BARE_WORDS = 7
_SUMS_KEPT = 3
_OPENING = re.compile(r"(\w+)(?:[,.!:，。！]+| [-–—])\s*|(\w+)$")
_INVERTED = re.compile(r"(?i)(?:(?:and|but|so) )?(\w+) ((?:i|we|you|he|she|it|they|there) )?(.+)")
_PRONOUN = re.compile(r"(It|He|She|They|(Its|His|Her|Their))\b")
_FIRST_PERSON = re.compile(r"(?i)\b(?:i|my|we|our)\b")


@dataclass(frozen=True)
class Hypothesis:
    """What the passages must entail for a statement to hold."""

    text: str
    #: Words that help to find the passages that bear on it.
    topic: str
    #: What else the statement commits to: the question that it answers with yes or no, or itself with a pronoun spelled
    #: out. That wording is a guess, so it can only count against the statement, unless the statement is `bare`.
    implied: str = ""
    #: It says no to `implied`.
    denies: bool = False
    #: It is a yes or a no and nothing more.
    bare: bool = False
    #: The sums that the reply has rightly worked out before it, whose results it may use.
    working: str = ""


def hypotheses(turn: Turn, statements: Sequence[Statement]) -> Iterator[Hypothesis]:
    """One for each statement. Each depends only on those before it."""
    sums: deque[str] = deque(maxlen=_SUMS_KEPT)
    for statement, hypothesis in zip(statements, _worded(turn, statements), strict=True):
        yield replace(hypothesis, working=" ".join(sums))
        if (shown := calculations(statement.text)) and all(calculation.right for calculation in shown):
            sums.append(f"{statement.text[shown[0].start :][:_LONGEST_QUESTION].rstrip('.')}.")


def _worded(turn: Turn, statements: Sequence[Statement]) -> Iterator[Hypothesis]:
    ask, subject = read_question(turn.question), ""
    question, spoken = ask.text[-_LONGEST_QUESTION:], language(turn.question)
    # A short follow-up takes its subject from the exchange before it.
    topic = turn.in_context[-_LONGEST_QUESTION:] if len(content_keys(question, spoken)) < 2 else question
    asks = turn.intent is Intent.ASK and not ask.free
    for number, statement in enumerate(statements):
        text = statement.text
        opening = _OPENING.match(text) if number == 0 else None
        side = fold(opening[1] or opening[2]) if opening else ""
        keys, short = content_keys(text, spoken), not statement.path and len(text.split()) <= _BARE_WORDS
        if opening and side in YES | NO:
            rest, implied, denies = text[opening.end() :], _as_statement(question), side in NO
            if content_keys(rest, spoken):
                yield Hypothesis(rest[0].upper() + rest[1:], topic, implied, denies)
            else:
                yield Hypothesis(f"It is not true that {implied}" if denies else implied, topic, implied, denies, True)
        elif number == 0 and asks and short and not keys & ask.given:
            yield Hypothesis(f"{question} {text}", topic)
        elif subject and (pronoun := _PRONOUN.match(text)):
            spelled = subject + "'s" * bool(pronoun[2]) + text[pronoun.end() :]
            yield Hypothesis(text, f"{subject} {topic}", spelled)
        else:
            yield Hypothesis(text, topic)
        if not _PRONOUN.match(text):
            subject = _subject(text)


def _as_statement(question: str) -> str:
    """A yes-or-no question, worded as its "yes". Classifiers bear with the grammar of this."""
    text = question.rpartition(": ")[2].strip(" ?？.¿")
    inverted = _INVERTED.fullmatch(text)
    if inverted and read_question(text).polar and language(text) in ("en", None):
        verb, pronoun, rest = inverted.groups("")
        if pronoun:
            text = f"{pronoun}{verb.lower()} {rest}"
        elif verb.lower() in ("do", "does", "did"):
            text = rest
        else:
            words = rest.split()
            at = min(len(words) - 1, 1 + (words[0].lower() in ("the", "a", "an", "my", "our", "your", "this", "there")))
            text = " ".join([*words[:at], verb.lower(), *words[at:]])
    return f"{text}."


def _subject(text: str) -> str:
    """The name that a sentence opens with, if it does."""
    words = split_words(text)[:6]
    start = 1 if words and words[0].kind is Kind.FUNCTION else 0
    count = next((i for i, word in enumerate(words[start:]) if word.kind is not Kind.CAPITAL), len(words) - start)
    return text[: words[start + count - 1].end].removesuffix("'s") if count > 0 else ""


def situation(turn: Turn) -> str:
    """What the user says of themselves before they ask, to which the passages' rules may apply."""
    text = turn.question[-2 * _LONGEST_QUESTION :]
    sentences = (text[start:end] for start, end in split_sentences(text))
    return " ".join(s for s in sentences if _FIRST_PERSON.search(s) and s.endswith((".", "!")))[-_LONGEST_QUESTION:]
