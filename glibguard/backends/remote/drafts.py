"""Writing a draft on a server, whole or as a stream that is checked as it comes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from glibguard.backends.remote.chat import Chat
from glibguard.backends.remote.exchange import END, Body, Deadline
from glibguard.backends.remote.failures import reading
from glibguard.backends.remote.samples import Sampler
from glibguard.backends.remote.scores import Scale
from glibguard.backends.seeds import draft_seed
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request


def write_draft(chat: Chat, request: Request, sampler: Sampler, deadline: Deadline) -> Generation:
    """The request's draft. `sampler` draws what is wanted meanwhile."""
    dialect, decoding = chat.dialect, request.decoding
    limit = dialect.limit(decoding, decoding.max_new_tokens)
    # One token more gives the last token of a draft that is cut its spilled energy.
    body = dialect.body(request, limit + (dialect.scale is Scale.LOGITS), draft_seed(request), is_draft=True)
    # llama.cpp refuses to stream log-probabilities with tools, and a call is of no use until it is whole.
    if (request.on_token or (request.monitor and dialect.streams)) and not decoding.tools:
        draft = _stream(chat, body, limit, request, sampler, deadline)
    else:
        draft = chat.complete([body], limit, deadline, partial(sampler.look_ahead, chat))[0][0]
    return replace(draft, sampled="temperature" in dialect.refused)


def _stream(chat: Chat, body: Body, limit: int, request: Request, sampler: Sampler, deadline: Deadline) -> Generation:
    relay, monitor, url = chat.relay(body, limit), request.monitor, chat.transport.url
    texts: list[str] = []

    def report(tokens: Sequence[Generation]) -> None:
        # A monitor can start over, but what a caller has been given cannot be taken back.
        if not (texts and request.on_token):
            chat.require_budget(relay.reply)
        for token in tokens:
            texts.append(token.text)
            request.report(len(texts) - 1, replace(token, sampled="temperature" in chat.dialect.refused))

    with closing(chat.start([body], stream=True)) as exchange:
        for _, chunk in exchange.arrivals(deadline, partial(sampler.look_ahead, chat)):
            if chunk is END:
                break
            with reading(url):
                tokens = relay.add(chunk)
            # The server goes on writing meanwhile.
            with deadline.paused():
                report(tokens)
                while monitor and monitor.wanted:
                    monitor.give(sampler.answer(texts, monitor.wanted))
            if monitor and monitor.stopped:
                with reading(url):
                    return relay.unfinished()
    with reading(url):
        draft, tokens = relay.finish()
    report(tokens)
    return draft
