"""Writing a draft on a server, whole or as a stream that is checked as it comes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from glibguard.backends.remote.client import ChatClient
from glibguard.backends.remote.errors import parsing
from glibguard.backends.remote.logprobs import Scale
from glibguard.backends.remote.samples import RemoteSampler
from glibguard.backends.seeds import draft_seed
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request


def write_draft(client: ChatClient, request: Request, sampler: RemoteSampler) -> Generation:
    """The request's draft. `sampler` draws what is wanted meanwhile."""
    dialect, decoding, monitor = client.dialect, request.decoding, request.monitor
    limit, sampled = dialect.limit(decoding, decoding.max_new_tokens), "temperature" in dialect.refused
    # One token more gives the last token of a draft that is cut its spilled energy.
    body = dialect.body(request, limit + (dialect.scale is Scale.LOGITS), draft_seed(request), is_draft=True)
    # llama.cpp refuses to stream log-probabilities with tools, and a call is of no use until it is whole.
    streams = bool(request.on_token or (monitor and dialect.streams)) and not decoding.tools
    stream = client.token_stream(body, limit)
    texts: list[str] = []

    def report(tokens: Sequence[Generation]) -> None:
        # A monitor can start over, but what a caller has been given cannot be taken back.
        if not (texts and request.on_token):
            client.require_budget(stream.choice)
        for token in tokens:
            texts.append(token.text)
            request.report(len(texts) - 1, replace(token, sampled=sampled))

    with closing(client.start([body], stream=streams)) as pending:
        # The server writes while triage runs.
        with client.deadline.paused():
            sampler.start_early(client)
        if not streams:
            return replace(client.generations(pending, limit)[0][0], sampled=sampled)
        for _, chunk in pending.arrivals(client.deadline):
            with parsing(pending.url):
                tokens = stream.add(chunk)
            with client.deadline.paused():
                report(tokens)
                while monitor and monitor.wanted:
                    monitor.give(sampler.answer(texts, monitor.wanted))
            if monitor and monitor.stopped:
                with parsing(pending.url):
                    return replace(stream.unfinished(), sampled=sampled)
    with parsing(pending.url):
        draft, tokens = stream.finish()
    report(tokens)
    return replace(draft, sampled=sampled)
