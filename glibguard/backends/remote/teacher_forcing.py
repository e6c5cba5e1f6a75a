"""Scoring a given answer on vLLM, by sending it as the end of a prompt."""

from collections.abc import Mapping
from typing import Any

from glibguard.backends.remote.alignment import Anchor, align
from glibguard.backends.remote.client import ChatClient
from glibguard.backends.remote.dialect import Body
from glibguard.backends.remote.errors import parsing
from glibguard.backends.remote.logprobs import Step, fits, trace_of
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request


def score(client: ChatClient, request: Request) -> Generation:
    """`request.answer` with its trace. As on a local model, prompt and answer are tokenised apart."""
    transport, dialect, deadline = client.transport, client.dialect, client.deadline
    answer, decoding, model = str(request.answer), request.decoding, {"model": dialect.served.name}
    chat = {"messages": dialect.messages(request), "chat_template_kwargs": dict(decoding.chat_template_kwargs)}
    tools = {"tools": list(decoding.tools)} if decoding.tools else {}
    parts: list[Body] = [{**model, **chat, **tools}, {**model, "prompt": answer, "add_special_tokens": False}]
    tokenised = transport.start(transport.beside("tokenize"), parts).replies(deadline)
    with parsing(transport.url):
        prompt, ids = ([int(token) for token in part["tokens"]] for part in tokenised)

    # The one new token's step gives the answer's last token its spilled energy.
    wanted = {"max_tokens": 1, "temperature": 0, "logprobs": dialect.top, "prompt_logprobs": dialect.top}
    body = {**model, "prompt": prompt + ids, **wanted, "return_tokens_as_token_ids": True}
    completion = transport.fetch("completions", body, deadline)
    with parsing(transport.url):
        (choice,) = completion["choices"]
        places = list(zip(map(str, ids), choice["prompt_logprobs"][len(prompt) :], strict=True))
        steps = [Step.of(place[token]["logprob"], _values(place)) for token, place in places]
        after = choice["logprobs"]
        steps.append(Step.of(after["token_logprobs"][0], list(after["top_logprobs"][0].values())))
        pieces = [place[token]["decoded_token"] or "" for token, place in places]
        tokens = align(pieces, answer, [Anchor(0, len(answer))])
    # Older releases give a prompt log-probabilities whatever their mode, and the last step would hide that.
    if tokens is None or not (fits(steps[:-1], dialect.scale) and fits(steps, dialect.scale)):
        return Generation(answer, prompt_tokens=len(prompt))
    return Generation(answer, trace_of(steps, dialect.scale, tokens, ids), prompt_tokens=len(prompt))


def _values(place: Mapping[str, Any]) -> list[float]:
    return [candidate["logprob"] for candidate in place.values()]
