"""Samples that go on from a prefix of the draft, which is sent as an unfinished assistant message."""

from collections.abc import Mapping, Sequence
from typing import Any

from glibguard.backends.remote.chat import Chat
from glibguard.backends.remote.dialect import FORMATS, Dialect, Prefill
from glibguard.backends.remote.exchange import Body, Deadline
from glibguard.backends.remote.failures import reading
from glibguard.backends.remote.replies import read_choices
from glibguard.backends.seeds import fork_seed
from glibguard.engine.request import Request
from glibguard.engine.sampling import Branches, Wave
from glibguard.generation import Generation

#: A grammar would start over after the prefix, and the others change how it is read.
_UNSUITED = (*FORMATS, "tools", "chat_template", "add_generation_prompt", "continue_final_message")


def can_continue(dialect: Dialect, body: Body) -> bool:
    """Whether the server can go on from a part of its reply to `body`."""
    unsuited = body["messages"][-1]["role"] == "assistant" or any(name in body for name in _UNSUITED)
    return dialect.prefill is not Prefill.NONE and not unsuited


def continuing(body: Body, prefix: str) -> Body:
    """`body`, for a reply that starts with `prefix`."""
    if not prefix:
        return body
    messages = [*body["messages"], {"role": "assistant", "content": prefix}]
    return {**body, "messages": messages, "continue_final_message": True, "add_generation_prompt": False}


def draw_branches(
    chat: Chat,
    request: Request,
    tokens: Sequence[str],
    wanted: Branches,
    deadline: Deadline,
) -> list[Generation]:
    """The samples of every fork in the draft with these tokens, or none if the server cannot go on from it."""
    dialect = chat.dialect
    # Chat templates drop or rewrite the reasoning of an assistant message.
    if "think>" in "".join(tokens) or not can_continue(dialect, dialect.body(request, 1, 0, is_draft=False)):
        return []
    samples = [(fork, n, "".join(tokens[: fork.at])) for fork in wanted.forks for n in range(fork.count)]
    bodies = [
        continuing(
            dialect.body(request, fork.max_new_tokens, fork_seed(request, fork.at, fork.start + n), is_draft=False),
            prefix,
        )
        for fork, n, prefix in samples
    ]
    drawn = []
    for (fork, n, prefix), completion in zip(samples, chat.start(bodies).replies(deadline), strict=True):
        with reading(chat.transport.url):
            echoed = prefix and dialect.prefill is Prefill.ECHOED
            reply = read_choices(_without(prefix, completion) if echoed else completion)[0]
            sample = reply.generation(dialect.scale, fork.max_new_tokens)
        drawn.append(Wave(n, 1, fork.max_new_tokens, fork.enough).shorten(sample))
    return drawn


def _without(prefix: str, completion: Mapping[str, Any]) -> Mapping[str, Any]:
    """The completion without its echo of the prefix. That must go, or the sample would seem to repeat the draft."""
    choice = completion["choices"][0]
    content = (choice["message"]["content"] or "").lstrip()
    for echo in (prefix.lstrip(), prefix.strip()):
        if content.startswith(echo):
            return {**completion, "choices": [{**choice, "message": {"content": content[len(echo) :]}}]}
    raise ValueError("the prefix was not echoed")
