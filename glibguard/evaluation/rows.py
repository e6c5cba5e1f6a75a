"""Turning one row of a question file, whatever its format, into an `Example`."""

import ast
import json
import re
import warnings
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from glibguard.conversation import Message, as_messages, as_texts
from glibguard.errors import InputError
from glibguard.grading.examples import Example, as_spans

#: Each field, and the column names that mean it, best first.
COLUMNS = {
    "id": ("id", "question_id"),
    "question": ("question", "questions", "query", "prompt", "input"),
    "messages": ("messages",),
    "history": ("history",),
    "context": ("context", "contexts", "passage", "passages", "documents"),
    "choices": ("choices", "options"),
    "answers": ("answers", "gold", "gold_answer", "gold_answers", "correct_answer", "reference", "ground_truth"),
    "answer": ("answer", "response", "output", "completion"),
    "correct": ("correct", "is_correct"),
    "wrong_spans": ("wrong_spans",),
    "conversation": ("conversation", "conversation_id"),
}
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "correct", "right", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "incorrect", "wrong", "falsch", "faux", "falso"), False),
}


def column_name(heading: str) -> str:
    """A heading without its case, padding and punctuation: " Gold Answer?" is `gold_answer`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold()))


def to_example(row: object, *, number: int, place: str) -> Example:
    """The example in the `number`th row. If it cannot be used, its `problem` names `place` and says why."""
    name = str(number)
    try:
        if isinstance(row, InputError):
            raise row
        if not isinstance(row, Mapping):
            raise InputError('A row must be an object, such as {"question": "Who wrote Middlemarch?"}.')
        fields = _fields(row.items())
        name = _text(fields.get("id"), "id") or name
        example = _example(name, fields)
        example.request()
    except InputError as error:
        return Example(name, "", problem=f"{place}: {error}")
    return example


def answer_as_gold(example: Example) -> Example:
    """The example with its `answer` read as the gold answer, for a file that has no other labels."""
    try:
        return replace(example, answer=None, answers=_gold_answers(example.answer))
    except InputError as error:
        return Example(example.id, "", problem=str(error))


def _gold_answers(value: object) -> tuple[str, ...] | None:
    """The answers in a cell or field. A date that a spreadsheet rewrote is restored, unless that takes a guess."""
    answers = _texts(value, "answers")
    if answers is None or len(answers) != 1:
        return answers
    if re.fullmatch(r"\d[.,]\d+E\+\d\d", answers[0]):
        raise InputError(f"A spreadsheet has rounded the answer {answers[0]}. Format the column as text and retype it.")
    if date := re.fullmatch(r"(\d{4})[/.](\d\d?)[/.](\d\d?)", answers[0]):
        year, month, day = map(int, date.groups())
    elif date := re.fullmatch(r"(\d\d?)[/.-](\d\d?)[/.-](\d{4})", answers[0]):
        year, (month, day) = int(date[3]), sorted((int(date[1]), int(date[2])))
        if month != day and day <= 12:
            raise InputError(f"The date {answers[0]} can be read two ways. Write it as year-month-day.")
    else:
        return answers
    return (f"{year}-{month:02}-{day:02}",)


def _fields(items: Iterable[tuple[object, Any]]) -> dict[str, Any]:
    given = {column_name(str(key)): value for key, value in items if not _blank(value)}
    return {field: given[name] for field, names in COLUMNS.items() for name in reversed(names) if name in given}


def _blank(value: object) -> bool:
    # Data frames export a missing value as NaN, the one value that differs from itself.
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def _example(name: str, fields: Mapping[str, Any]) -> Example:
    history, logged = _history(fields.get("history", [])), fields.get("answer")
    answer, tool_messages = _text(logged, "answer"), None
    if "messages" in fields:
        messages = _history(fields["messages"])
        if messages and messages[-1]["role"] == "assistant":
            if not answer:
                logged = messages[-1]["content"]
                answer = logged.strip()
            messages = messages[:-1]
        if not messages or messages[-1]["role"] not in ("user", "tool") or all(m["role"] != "user" for m in messages):
            raise InputError("messages must end with the user's question, a tool's result, or the assistant's reply.")
        last = max(i for i, message in enumerate(messages) if message["role"] == "user")
        history, question = history + messages[:last], messages[last]["content"].strip()
        tool_messages = messages[last + 1 :] or None
    elif not (question := _text(fields.get("question"), "question")):
        raise InputError("There is no question. Fill in `question` or `messages`.")
    for label in ("correct", "wrong_spans"):
        if label in fields and answer is None:
            raise InputError(f"`{label}` is given with no logged `answer` for it to describe. Add the answer.")
    context, passage_ids = _passages(fields.get("context"))
    return Example(
        name,
        question,
        history=history,
        context=context,
        choices=_texts(fields.get("choices"), "choices") or None,
        answers=_gold_answers(fields.get("answers")),
        answer=answer,
        correct=_truth(fields.get("correct")),
        conversation=_text(fields.get("conversation"), "conversation"),
        wrong_spans=_wrong_spans(fields.get("wrong_spans"), str(logged), answer or ""),
        passage_ids=passage_ids,
        tool_messages=tool_messages,
    )


def _wrong_spans(value: object, logged: str, answer: str) -> tuple[tuple[int, int], ...] | None:
    """Spans of the `logged` text, moved to where they lie in `answer`, which lacks its padding and perhaps its CRs."""
    if value is None:
        return None
    padding = len(logged) - len(logged.lstrip())
    returns = [] if answer == logged.strip() else [found.start() for found in re.finditer("\r\n", logged[padding:])]

    def moved(at: int) -> int:
        return min(max(at - padding - bisect_left(returns, at - padding), 0), len(answer))

    return tuple((moved(start), moved(end)) for start, end in as_spans(_unpacked(value), logged))


def _passages(value: object) -> tuple[tuple[str, ...] | None, tuple[str | None, ...] | None]:
    """A context's texts, and their ids if any has one."""
    value = _unpacked(value)
    entries = value if isinstance(value, list | tuple) else [value]
    passages: list[tuple[str, str | None]] = []
    for entry in entries:
        if isinstance(entry, Mapping) and "text" not in entry:
            raise InputError('A passage must be text, or an object such as {"id": "returns.md", "text": "..."}.')
        name, text = (entry.get("id"), entry["text"]) if isinstance(entry, Mapping) else (None, entry)
        parts = text if isinstance(entry, Mapping) and isinstance(text, list) else [text]
        passages += [(kept, _text(name, "id") or None) for part in parts if (kept := _text(part, "context"))]
    if entries and not passages:
        return None, None
    ids = tuple(name for _, name in passages)
    return tuple(text for text, _ in passages), ids if any(ids) else None


def _text(value: object, name: str) -> str | None:
    if value is None:
        return None
    if isinstance(value, int | float):
        value = str(value).removesuffix(".0")
    if not isinstance(value, str):
        raise InputError(f"`{name}` must be text, not {type(value).__name__}.")
    return as_texts(value, name)[0].replace("\r\n", "\n").replace("\xa0", " ").strip()


def _texts(value: object, name: str) -> tuple[str, ...] | None:
    if value is None:
        return None
    value = _unpacked(value)
    if isinstance(value, Mapping) and "text" in value:  # SQuAD's form
        value = value["text"]
    if isinstance(value, str):
        value = re.split(r"[|\n]", value)
    items = value if isinstance(value, list | tuple) else [value]
    texts = tuple(text for item in items if (text := _text(item, name)))
    # Blank gold answers are missing ones. Only a list that was written empty marks a question as unanswerable.
    return None if items and not texts else texts


def _unpacked(value: object) -> object:
    """The list that a cell spells out, in JSON or as Python prints it. Anything else is returned as it is."""
    if not isinstance(value, str) or not re.match(r"\s*\[\s*(?:[\]\"'{]|[\[(]\s*-?\d+\s*,|-?[\d., ]+\]\s*$)", value):
        return value
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                return parse(value.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return value


def _history(value: object) -> tuple[Message, ...]:
    turns = _unpacked(value)
    if not isinstance(turns, list | tuple):
        raise InputError("`history` and `messages` must be lists of {role, content} or {question, answer} objects.")
    try:
        json.dumps(turns, allow_nan=False)
    except (TypeError, ValueError):
        raise InputError("A message holds a value that JSON lacks, such as NaN. Remove it.") from None
    messages = []
    for turn in turns:
        if isinstance(turn, Mapping) and "role" not in turn and "question" in turn:
            messages.append({"role": "user", "content": _text(turn["question"], "question")})
            messages.append({"role": "assistant", "content": _text(turn.get("answer"), "answer")})
        else:
            messages.append(turn)
    # `as_messages` validates a whole prompt, which has to end with a question.
    return as_messages([*messages, {"role": "user", "content": "?"}])[:-1]


def _truth(value: object) -> bool | None:
    if value is None:
        return None
    if (truth := _TRUTH.get(str(value).strip().casefold())) is None:
        raise InputError(f"`correct` must be true or false (or yes, no, 1, 0), not {str(value)[:20]!r}.")
    return truth
