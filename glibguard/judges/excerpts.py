"""Shortening text for a judge's window without losing its answer."""

from glibguard.judges.lexical import answer_words
from glibguard.text.questions import read_question

# In UTF-8 bytes, which track tokens across scripts better than characters do. Two of each fit in 512 tokens.
_QUESTION_BYTES = 200
_ANSWER_BYTES = 450


def asking_part(question: str) -> str:
    """The question without the instruction or story before it."""
    return read_question(question).text.encode()[-_QUESTION_BYTES:].decode(errors="ignore")


def around_answer(question: str, text: str) -> str:
    """The text if it is short, and otherwise the part around its answer."""
    if len(text.encode()) <= _ANSWER_BYTES:
        return text
    answer, _ = answer_words(question, text)
    if answer is None:
        return text.encode()[-_ANSWER_BYTES:].decode(errors="ignore")
    start, end = answer.claim or (0, len(text))
    before = text[start : answer.start].encode()[-_ANSWER_BYTES // 3 :]
    return (before + text[answer.start : end].encode())[:_ANSWER_BYTES].decode(errors="ignore")
