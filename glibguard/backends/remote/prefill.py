"""Samples that go on from a prefix of the draft, which is sent as an unfinished assistant message."""

from collections.abc import Mapping, Sequence
from typing import Any

from glibguard.backends.remote.chat import Chat
from glibguard.backends.remote.dialect import FORMATS, Dialect, Prefill
from glibguard.backends.remote.exchange import Body, Deadline
from glibguard.backends.remote.failures import RefusedError, reading
from glibguard.backends.remote.replies import read_choices
from glibguard.backends.seeds import fork_seed
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.turn.sampling import Branches, Fork, SampleRequest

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
    chat: Chat, request: Request, tokens: Sequence[str], wanted: Branches, deadline: Deadline, *, together: bool
) -> list[Generation]:
    """The samples of every fork in the draft with these tokens, or none if the server cannot go on from it.

    If `together`, a fork's samples are the choices of one request, so that its prefix is read once.
    """
    dialect = chat.dialect
    # Chat templates drop or rewrite the reasoning of an assistant message.
    if "think>" in "".join(tokens) or not can_continue(dialect, dialect.body(request, 1, 0, is_draft=False)):
        return []
    # llama.cpp forgets what follows a prompt, so with the latest fork first each finds its prefix in the cache.
    groups = [
        (fork, first, fork.count if together else 1)
        for fork in sorted(wanted.forks, key=lambda fork: -fork.at)
        for first in range(1 if together else fork.count)
    ]
    bodies = []
    for fork, first, count in groups:
        # The server gives each further choice the next seed.
        seed = (fork_seed(request, fork.at, 0) + fork.start + first) % 2**31
        body = dialect.body(request, fork.max_new_tokens, seed, is_draft=False) | ({"n": count} if count > 1 else {})
        bodies.append(continuing(body, "".join(tokens[: fork.at])))
    drawn: dict[tuple[Fork, int], Generation] = {}
    for (fork, first, count), completion in zip(groups, chat.start(bodies).replies(deadline), strict=True):
        echo = "".join(tokens[: fork.at]) if dialect.prefill is Prefill.ECHOED else ""
        with reading(chat.transport.url):
            replies = read_choices(_without(echo, completion) if echo else completion)
            samples = [reply.generation(dialect.scale, fork.max_new_tokens) for reply in replies]
        if len(samples) < count:
            raise RefusedError("The model's server gave fewer choices than were asked for.")
        for n, sample in enumerate(samples[:count], first):
            drawn[fork, n] = SampleRequest(n, 1, fork.max_new_tokens, fork.enough).shorten(sample)
    return [drawn[fork, n] for fork in wanted.forks for n in range(fork.count)]


def _without(prefix: str, completion: Mapping[str, Any]) -> Mapping[str, Any]:
    """The completion without its echoes of the prefix. They must go, or a sample would seem to repeat the draft."""

    def rest(choice: Mapping[str, Any]) -> Mapping[str, Any]:
        if read_choices({"choices": [choice]})[0].filtered:
            return choice
        content = (choice["message"]["content"] or "").lstrip()
        for echo in (prefix.lstrip(), prefix.strip()):
            if content.startswith(echo):
                return {**choice, "message": {"content": content[len(echo) :]}}
        raise ValueError("the prefix was not echoed")

    return {**completion, "choices": list(map(rest, completion["choices"]))}
