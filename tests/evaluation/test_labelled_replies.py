import csv
import json
from dataclasses import replace

import pytest

from glibguard.evaluation.files import read_examples
from glibguard.evaluation.rows import FileRow, to_example
from glibguard.grading.examples import Example

REPLY = {"question": "Who wrote Emma?", "answer": "Emma is by Dickens."}


def example(**fields):
    return to_example(FileRow("Line 1", fields), 1)


def stored(one):
    return Example.from_dict(json.loads(json.dumps(one.to_dict())))


@pytest.mark.parametrize("spans", [[[11, 18]], "[[11, 18]]", "[(11, 18)]"])
def test_wrong_spans_imply_a_wrong_answer(spans):
    read = example(**REPLY, wrong_spans=spans)
    assert (read.wrong_spans, read.correct) == (((11, 18),), False)
    assert stored(read) == read


def test_wrong_spans_in_a_table(tmp_path):
    with (tmp_path / "q.csv").open("w", newline="") as file:
        rows = [[*REPLY.values(), spans] for spans in ([[11, 18]], [], "")]
        csv.writer(file).writerows([["question", "answer", "Wrong spans"], *rows])
    read = [(one.wrong_spans, one.correct) for one in read_examples(tmp_path / "q.csv")]
    assert read == [(((11, 18),), False), ((), True), (None, None)]


@pytest.mark.parametrize("in_messages", [False, True])
def test_wrong_spans_mark_the_same_words_once_the_answer_is_tidied(in_messages):
    logged = "\r\n Emma.\r\nBy\xa0Dickens,\r\nin 1850. "
    spans = [[logged.index(word), logged.index(word) + len(word)] for word in ("Dickens", "1850. ")]
    messages = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": logged}]
    read = example(wrong_spans=spans, **{"messages": messages} if in_messages else {**REPLY, "answer": logged})
    assert [read.answer[start:end] for start, end in read.wrong_spans] == ["Dickens", "1850."]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"wrong_spans": [11, 18]}, "pairs of whole numbers"),
        ({"wrong_spans": [[True, 1.5]]}, "pairs of whole numbers"),
        ({"wrong_spans": "Dickens"}, "pairs of whole numbers"),
        ({"wrong_spans": [[11, 20]]}, "outside the answer's 19 characters"),
        ({"wrong_spans": [[-1, 2]]}, "outside"),
        ({"wrong_spans": [[3, 3]]}, "empty"),
        ({"wrong_spans": [[11, 18]], "correct": True}, "marked `correct`"),
        ({"wrong_spans": [], "answer": None}, "no logged `answer`"),
        ({"context": [{"id": "a"}]}, "A passage must be"),
    ],
)
def test_bad_labels_name_their_cause(fields, cause):
    assert cause in example(**REPLY | fields).problem


def test_passages_keep_their_ids():
    context = [{"id": "emma.md", "text": "Austen wrote it."}, " ", "It is a novel."]
    read = example(**REPLY, context=context)
    assert read.passages == (context[0], context[2])
    assert [(one.id, one.text) for one in read.request().turn.passages] == [
        ("emma.md", "Austen wrote it."),
        (1, "It is a novel."),
    ]
    assert stored(read) == read == example(**REPLY, context=json.dumps(context))


def test_tool_results_before_the_reply_are_its_context():
    call = {"id": "c", "type": "function", "function": {"name": "stock", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "How many bolts are in stock?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": '{"bolts": 37}'},
        {"role": "assistant", "content": "There are 37."},
    ]
    request = stored(example(messages=messages)).request()
    assert [message["role"] for message in request.messages] == ["user", "assistant", "tool"]
    assert (request.turn.context, request.answer) == (('{"bolts": 37}',), "There are 37.")


def test_digests_in_stored_files_still_match():
    assert example(**REPLY, context="Austen wrote it.", correct=False).digest == "9eeb8ed37dfda27a"


def test_replies_to_one_question_differ_only_by_their_answers():
    first, second = example(**REPLY, wrong_spans=[[11, 18]]), example(**REPLY, wrong_spans=[[0, 4]])
    assert first.digest != second.digest
    assert replace(first, answer=None).digest == replace(second, answer=None).digest
