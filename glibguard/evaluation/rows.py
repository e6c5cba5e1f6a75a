"""Turning one row of a question file, whatever its format, into an `Example`."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from glibguard.errors import InputError
from glibguard.evaluation.cells import as_items, as_list, as_text, unpacked
from glibguard.evaluation.gold import gold_answers
from glibguard.grading.examples import Example, as_spans
from glibguard.turn.images import ImageFile, require_few
from glibguard.turn.messages import Message, as_history
from glibguard.turn.transcript import Transcript

#: Each field, and the column names that mean it, best first.
_COLUMNS = {
    "id": ("id", "question_id"),
    "question": ("question", "questions", "query", "prompt", "input"),
    "messages": ("messages",),
    "image": ("image", "images", "image_path", "picture", "pictures"),
    "history": ("history",),
    "context": ("context", "contexts", "passage", "passages", "documents"),
    "choices": ("choices", "options"),
    "answers": (
        *("answers", "gold", "gold_answer", "gold_answers", "correct_answer", "reference", "ground_truth"),
        *("correct_answers", "expected_answer", "expected_answers", "expected_output", "expected", "reference_answer"),
    ),
    "answer": ("answer", "response", "output", "completion"),
    "correct": ("correct", "is_correct"),
    "wrong_spans": ("wrong_spans",),
    "conversation": ("conversation", "conversation_id"),
}
FIELDS = {name: field for field, names in _COLUMNS.items() for name in names}
#: The last words of headings that may hold an answer or a label, which leaves the role of `answer` in doubt.
_ANSWER_WORDS = {
    *("answer", "response", "reply", "output", "prediction"),
    *("gold", "truth", "target", "label", "reference", "ideal", "solution", "expected", "correct"),
}
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "correct", "right", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "incorrect", "wrong", "falsch", "faux", "falso"), False),
}


@dataclass(frozen=True)
class FileRow:
    """One row as its reader found it."""

    #: Where a user can find it, such as "Line 3".
    place: str
    #: Its fields, or an `InputError` that says why it has none.
    content: object
    #: Whether its file may spell 1.5 as 1,5.
    decimal_comma: bool = False
    #: For a server's recorded turn, the stored form of its `Transcript`.
    transcript: Any = None


def column_name(heading: str) -> str:
    """A heading without its case, padding and punctuation: " Gold Answer?" is `gold_answer`."""
    return "_".join(filter(None, re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", heading))).casefold()


def to_example(row: FileRow, number: int, *, answer_is_gold: bool = False, folder: Path = Path()) -> Example:
    """The example in the `number`th row. If it cannot be used, its `problem` names the row's place and says why.

    `answer_is_gold` reads `answer` as the gold answer, for a file that has no other labels. Image paths start at
    `folder`.
    """
    name = str(number)
    try:
        if isinstance(row.content, InputError):
            raise row.content.with_traceback(None)
        if not isinstance(row.content, Mapping):
            raise InputError('A row must be an object, such as {"question": "Who wrote Middlemarch?"}.')
        given = {column_name(str(key)): value for key, value in row.content.items() if not _blank(value)}
        fields = {field: given[name] for field, names in _COLUMNS.items() for name in reversed(names) if name in given}
        name = as_text(fields.get("id"), "id") or name
        if answer_is_gold and not fields.keys() & {"answers", "correct", "wrong_spans"}:
            _require_one_answer(map(column_name, map(str, row.content)))
            gold = fields.pop("answer", None)
            example = _example(name, fields, folder)
            example, gold = replace(example, answer=None), example.answer if gold is None else gold
        else:
            example, gold = _example(name, fields, folder), fields.get("answers")
        answers = gold_answers(gold, example.question, example.choices, decimal_comma=row.decimal_comma)
        example = replace(example, answers=answers, transcript=_transcript(row.transcript))
        example.request()
    except InputError as error:
        return Example(name, "", problem=f"{row.place}: {error}")
    return example


def _require_one_answer(names: Iterable[str]) -> None:
    for name in names:
        if name not in _COLUMNS["answer"] and name.rpartition("_")[2].removesuffix("s") in _ANSWER_WORDS:
            raise InputError(
                f"`answer` may be the gold answer, or a logged reply that `{name}` goes with. Name the gold column "
                "`answers` and fill it in, or mark the logged reply in `correct`."
            )


def _blank(value: object) -> bool:
    # Data frames export a missing value as NaN, the one value that differs from itself.
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def _example(name: str, fields: Mapping[str, Any], folder: Path) -> Example:
    history, logged = _history(fields.get("history", []), folder), fields.get("answer")
    answer, tool_messages = as_text(logged, "answer"), None
    sources = [source for source in as_items(fields.get("image"), "image") if not _blank(source)]
    require_few(len(sources))
    # The images in a row's own column come before its question.
    images = tuple((0, ImageFile.of(source, folder)) for source in sources)
    if "messages" in fields:
        messages = _history(fields["messages"], folder)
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
        padding = len(messages[last]["content"]) - len(messages[last]["content"].lstrip())
        images += tuple((max(0, at - padding), image) for at, image in messages[last].get("pictures", ()))
    elif not (question := as_text(fields.get("question"), "question") or "") and not images:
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
        choices=as_list(fields.get("choices"), "choices") or None,
        answer=answer,
        correct=_truth(fields.get("correct")),
        conversation=as_text(fields.get("conversation"), "conversation"),
        wrong_spans=_wrong_spans(fields.get("wrong_spans"), str(logged), answer or ""),
        passage_ids=passage_ids,
        tool_messages=tool_messages,
        pictures=images or None,
    )


def _transcript(stored: Any) -> Transcript | None:
    try:
        return None if stored is None else Transcript.from_dict(stored)
    except AttributeError, KeyError, TypeError, ValueError:
        raise InputError("Its `transcript` is damaged. Delete that field.") from None


def _wrong_spans(value: object, logged: str, answer: str) -> tuple[tuple[int, int], ...] | None:
    """Spans of the `logged` text, moved to where they lie in `answer`, which lacks its padding and perhaps its CRs."""
    if value is None:
        return None
    line_break = "\r\n" if answer == logged.strip() else "\n"

    def moved(at: int) -> int:
        return min(len(logged[:at].lstrip().replace("\r\n", line_break)), len(answer))

    return tuple((moved(start), moved(end)) for start, end in as_spans(unpacked(value), logged))


def _passages(value: object) -> tuple[tuple[str, ...] | None, tuple[str | None, ...] | None]:
    """A context's texts, and their ids if any has one."""
    value = unpacked(value)
    entries = value if isinstance(value, list | tuple) else [value]
    passages: list[tuple[str, str | None]] = []
    for entry in entries:
        if isinstance(entry, Mapping) and "text" not in entry:
            raise InputError('A passage must be text, or an object such as {"id": "returns.md", "text": "..."}.')
        name, text = (entry.get("id"), entry["text"]) if isinstance(entry, Mapping) else (None, entry)
        parts = text if isinstance(entry, Mapping) and isinstance(text, list) else [text]
        passages += [(kept, as_text(name, "id") or None) for part in parts if (kept := as_text(part, "context"))]
    if entries and not passages:
        return None, None
    ids = tuple(name for _, name in passages)
    return tuple(text for text, _ in passages), ids if any(ids) else None


def _history(value: object, folder: Path) -> tuple[Message, ...]:
    turns = unpacked(value)
    if not isinstance(turns, list | tuple):
        raise InputError("`history` and `messages` must be lists of {role, content} or {question, answer} objects.")
    try:
        json.dumps(turns, allow_nan=False)
    except TypeError, ValueError:
        raise InputError("A message holds a value that JSON lacks, such as NaN. Remove it.") from None
    messages = []
    for turn in turns:
        if isinstance(turn, Mapping) and "role" not in turn and "question" in turn:
            messages.append({"role": "user", "content": as_text(turn["question"], "question")})
            messages.append({"role": "assistant", "content": as_text(turn.get("answer"), "answer")})
        else:
            messages.append(turn)
    return as_history(messages, folder)


def _truth(value: object) -> bool | None:
    if value is None:
        return None
    if (truth := _TRUTH.get(str(value).strip().casefold())) is None:
        raise InputError(f"`correct` must be true or false (or yes, no, 1, 0), not {str(value)[:20]!r}.")
    return truth
