"""What `context=` takes, and how its passages are named."""

import pytest
from langchain_core.documents import Document
from scripted import scripted_guard, written

from glibguard.errors import InputError
from glibguard.turn.conversation import Passage, Turn
from glibguard.turn.request import Request

QUESTION = "Who wrote Middlemarch?"
TEXT = "  George Eliot wrote it.\r\nAnswer: \n"


def passages(context):
    return Request.build(QUESTION, context=context).turn.passages


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (TEXT, 0),
        ({"text": TEXT}, 0),
        ({"id": "a.md", "text": TEXT, "score": 0.3}, "a.md"),
        ({"id": 7, "text": TEXT}, 7),
        (Passage("a.md", TEXT), "a.md"),
        (Document(TEXT), 0),
        (Document(TEXT, id="a.md"), "a.md"),
        ((Document(TEXT, id="a.md"), 0.8), "a.md"),
    ],
)
def test_a_passage_keeps_its_id_and_every_character(source, name):
    assert passages(source) == passages([source]) == (Passage(name, TEXT),)
    assert Request.build(QUESTION, context=source).messages[0]["content"] == f"{TEXT}\n\n{QUESTION}"


def test_llamaindex_documents_and_nodes_give_their_text_without_metadata():
    from llama_index.core import schema

    node = schema.TextNode(id_="n", text=TEXT, metadata={"file": "a.md"})
    sources = [schema.Document(id_="d", text=TEXT, metadata={"file": "a.md"}), schema.NodeWithScore(node=node, score=1)]
    assert passages(sources) == (Passage("d", TEXT), Passage("n", TEXT))
    assert passages(node) == (Passage("n", TEXT),)


def test_blank_passages_leave_the_others_their_indices():
    turn = Request.build(QUESTION, context=["", "A.", {"id": "x", "text": " "}, "B."]).turn
    assert (turn.context, turn.passage_ids) == (("A.", "B."), (1, 3))


def test_a_turn_built_by_hand_numbers_its_passages():
    assert Turn(QUESTION, ("A.", "B.")).passages == (Passage(0, "A."), Passage(1, "B."))
    assert Turn(QUESTION).passages == ()


@pytest.mark.parametrize(
    ("context", "message"),
    [
        (3, "Passage 0 is int"),
        (b"text", "Passage 0 is bytes"),
        (["A.", {"content": "B."}], "Passage 1 is dict"),
        ([["A."]], "Passage 0 is list"),
        ({"id": ["a"], "text": "A."}, "id of passage 0"),
        ([{"text": "a" * 1_000_001}] * 2, "over the limit"),
    ],
)
def test_a_bad_context_is_named(context, message):
    with pytest.raises(InputError, match=message):
        passages(context)


def contexts_seen(context, rows=3):
    seen = {}
    guard = scripted_guard(lambda request: seen.update({request.turn.question: request.turn.context}) or written("Al."))
    questions = [f"Who won race {number}?" for number in range(rows)]
    guard.ask_many(iter(questions), context=context)
    return [seen[question] for question in questions]


def test_ask_many_takes_a_context_for_each_row():
    assert contexts_seen([["A.", {"id": "b", "text": "B."}], [], None]) == [("A.", "B."), (), None]


def test_ask_many_shares_a_flat_list():
    assert contexts_seen(["A.", "B."], rows=2) == [("A.", "B.")] * 2
    assert contexts_seen([(Document("A."), 0.5), (Document("B."), 0.4)], rows=2) == [("A.", "B.")] * 2


@pytest.mark.parametrize(
    ("context", "message"), [([["A."], None], "2 entries for 3 prompts"), (["A.", ["B."], None], "mixes")]
)
def test_ask_many_refuses_contexts_that_do_not_fit_its_rows(context, message):
    with pytest.raises(InputError, match=message):
        contexts_seen(context)


@pytest.mark.parametrize("arguments", ['{"city": "Tromsø"}', {"city": "Tromsø"}])
def test_a_tool_result_is_named_after_its_call(arguments):
    call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    messages = [
        {"role": "user", "content": "How cold is it in Tromsø?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "-3"},
    ]
    assert Request.build(messages).turn.passages == (Passage("call_1", "-3", 'weather({"city": "Tromsø"})'),)
