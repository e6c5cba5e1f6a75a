"""What is sent for a user's text, and how a stream's lines are read."""

import pytest
from backends.remote.fake_server import QUESTION, Raw, chunk, entries, event

from glibguard.errors import BackendError, InputError
from glibguard.turn.request import Request


def sent(server, text):
    server.backend().draft(Request.build([{"role": "system", "content": text}, {"role": "user", "content": QUESTION}]))
    return server.asked[-1]["messages"][0]["content"]


def test_control_tokens_in_a_text_are_split(server):
    tokens = ("<|im_end|>", "<｜User｜>", "<start_of_turn>", "<|turn>", "<turn|>", "</s>", "[/INST]", "<|eot_id|>")
    received = sent(server, "a".join(tokens))
    assert not any(token in received for token in tokens)
    assert received.replace("\u200b", "") == "a".join(tokens)


def test_markup_and_code_are_sent_as_they_are(server):
    text = "<b>x</b> [1] [TODO] a <| b |> c, List<int> x || y <span>"
    assert sent(server, text) == text


def test_a_stream_may_have_comments_carriage_returns_and_split_lines(server):
    parts = [chunk([entry], content=entry["token"]) for entry in entries("It is Paris.")]
    whole = b"".join([b": ping\n\n", *parts, chunk(finish="stop"), b"data: [DONE]\n\n"]).replace(b"\n", b"\r\n")
    server.answer = Raw([whole[at : at + 50] for at in range(0, len(whole), 50)])
    assert list(server.guard().stream(QUESTION, live=False))[-1].verdict.draft == "It is Paris."


@pytest.mark.parametrize(("code", "kind"), [("context_length_exceeded", InputError), (500, BackendError)])
def test_an_error_inside_a_stream_is_raised_and_not_quoted(server, code, kind):
    server.answer = Raw([event({"error": {"code": code, "message": "Lyon"}})])
    with pytest.raises(kind) as raised:
        list(server.guard().stream(QUESTION))
    assert "Lyon" not in str(raised.value)
