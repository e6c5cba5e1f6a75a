"""Finding a server's model, and its dialect with a few tiny requests, because no server declares that."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from glibguard.backends.remote import ollama
from glibguard.backends.remote.choice import Choice
from glibguard.backends.remote.client import ChatClient
from glibguard.backends.remote.dialect import COMMON_TOP, OPTIONAL, Body, Dialect, Prefill, ServedModel, continuing
from glibguard.backends.remote.errors import DeniedError, RefusedError, ResponsesOnlyError, parsing
from glibguard.backends.remote.logprobs import Scale, detect, fits
from glibguard.backends.remote.transport import Deadline, Transport
from glibguard.errors import BackendError, InputError
from glibguard.turn.request import DEFAULT_MAX_REASONING_TOKENS, Request

# Any model is sure of most tokens in its reply to the first, and unsure in its reply to the second.
_EASY = "Repeat this: one two three four five six seven eight"
_OPEN_ENDED = "Write a few random words."
_FUNCTION = {"name": "wait", "description": "Waits.", "parameters": {"type": "object", "properties": {}}}
_TOKENS = 8
_PREFIX, _NEXT = "one two three", "four"
_REASONING_FIELDS = {"vllm": "thinking_token_budget", "llamacpp": "thinking_budget_tokens"}
# At this temperature the gaps between candidates double, if log-probabilities are taken after it.
_COOLER, _DOUBLED = 0.5, (1.7, 2.3)
_COMPARED_CANDIDATES = 5


def find_model(transport: Transport, model: str | None, deadline: Deadline) -> ServedModel:
    """The model to ask for."""
    if deployment := unquote(transport.url.partition("/openai/deployments/")[2]):
        # On Azure the URL chooses the model.
        return ServedModel(model or deployment, model or deployment)
    try:
        listing = transport.fetch("models", None, deadline)
    except RefusedError, DeniedError:
        if model is None:
            raise
        return ServedModel(model, model)
    with parsing(transport.url):
        cards = {str(card["id"]): card for card in listing["data"] or ()}
        name = next(iter(cards)) if model is None and len(cards) == 1 else model
        if card := next((c for key, c in cards.items() if name in (key, *(c.get("aliases") or ()))), None):
            return _served(card, cards)
        # Others accept names that they do not list. llama.cpp answers to any name, with the one model that it has.
        if name is not None and not any(c.get("owned_by") in ("vllm", "llamacpp") for c in cards.values()):
            return ServedModel(name, name)
    listed = ", ".join(repr(key[:100]) for key in list(cards)[:8]) + ", ..." * (len(cards) > 8)
    raise InputError(f"Name one of the server's models with model= (--model). It lists: {listed or 'none'}.")


def _served(card: Mapping[str, Any], cards: Mapping[str, Mapping[str, Any]]) -> ServedModel:
    """vLLM gives each name's checkpoint as `root`, and an adapter's model as `parent`."""
    parent = card.get("parent")
    base = cards.get(parent, {"id": parent}) if parent else card
    path = PurePosixPath(base.get("root") or base["id"])
    weights = path.name if path.is_absolute() else str(path)
    return ServedModel(card["id"], weights, str(card["id"]) if parent else "none", str(card.get("owned_by")))


def discover(client: ChatClient, top: int) -> Dialect:
    """The dialect for the client's model and `effort`. `top` is how many candidates to ask for if it sends logits."""
    try:
        client, greedy = _first_contact(client)
    except RefusedError as error:
        if client.dialect.effort:
            raise
        raise BackendError(f"Even a plain chat request failed. {error}") from None

    reasons, has_room = greedy.reasoned, client.dialect.reasons
    # vLLM takes its field only if it has a reasoning parser.
    if (field := _REASONING_FIELDS.get(client.dialect.served.owner)) and _takes(client, **{field: _TOKENS}):
        client = client.with_dialect(reasoning_field=field)
    if reasons and not greedy.steps and not has_room and "logprobs" not in client.dialect.refused:
        # Its log-probabilities may begin only with the answer.
        client = client.with_dialect(reasons=True)
        greedy = client.ask(_body(client))[0]
    client = _with_scale(client, greedy, top)
    return replace(
        client.dialect,
        reasons=reasons,
        reasoning_name=greedy.reasoning_name,
        streams=_streams(client, greedy),
        honours_n=_honours_n(client.with_dialect(reasons=has_room)),
        prefill=Prefill.NONE if reasons else _prefill(client, greedy),
        tempered=_is_tempered(client, greedy),
    )


def takes_tools_as_it_reasons(client: ChatClient) -> bool:
    """OpenAI's newer models take tools on chat completions only if they are told not to reason."""
    try:
        client.ask(_body(client, tools=[{"type": "function", "function": _FUNCTION}]))
    except RefusedError as error:
        return not isinstance(error, ResponsesOnlyError)
    return True


def _body(client: ChatClient, prompt: str = _EASY, **changes: Any) -> Body:
    request = Request.build(prompt, max_reasoning_tokens=DEFAULT_MAX_REASONING_TOKENS)
    return client.dialect.body(request, _TOKENS, 0, is_draft=prompt == _EASY) | changes


def _takes(client: ChatClient, **changes: Any) -> bool:
    with suppress(RefusedError, DeniedError):
        return bool(client.ask(_body(client, **changes)))
    return False


def _first_contact(client: ChatClient) -> tuple[ChatClient, Choice]:
    """A client whose requests the server takes, and its reply to one."""
    try:
        greedy = client.ask(_body(client))[0]
    except RefusedError, DeniedError:
        client = _negotiate(client)
        greedy = client.ask(_body(client))[0]
    if greedy.fingerprint != ollama.FINGERPRINT:
        return client, greedy
    # A gateway may pass on nothing but chat completions.
    with suppress(RefusedError, BackendError):
        native = client.with_dialect(ollama_route=True)
        return native, native.ask(_body(native))[0]
    return client.with_dialect(truncates=True), greedy


def _negotiate(client: ChatClient) -> ChatClient:
    """Start from the plainest request and add one field at a time, since servers word their refusals freely."""
    fields = (*OPTIONAL, "top_logprobs")
    # Some refuse a limit that is too small to reason in.
    plainest = [
        client.with_dialect(refused=frozenset(fields), limit_field=field, reasons=room)
        for room in (False, True)
        for field in ("max_tokens", "max_completion_tokens")
    ]
    for client in plainest:
        if _takes(client):
            break
    else:
        # Ask once more, to raise the server's refusal.
        client.ask(_body(client))
    for field in fields:
        if _takes(with_field := client.with_dialect(refused=client.dialect.refused - {field})):
            client = with_field
    return client


def _with_scale(client: ChatClient, greedy: Choice, top: int) -> ChatClient:
    """A client that knows whether this reply holds logits or log-probabilities, and how many of them to ask for."""
    dialect = client.dialect
    scale = detect(greedy.steps, greedy="temperature" not in dialect.refused) if greedy.steps else None
    if scale is None or not fits(greedy.steps, scale):
        # A release of Ollama that has no log-probabilities may be too old to refuse a long prompt.
        return client.without_logprobs().with_dialect(truncates=dialect.truncates or dialect.ollama_route)
    if scale is Scale.LOGPROBS:
        # Every reply's scale is tested by its best candidate, and vLLM lists the chosen token before that.
        return client.with_dialect(scale=scale, top=2)
    return client.with_dialect(scale=scale, top=top if _takes(client.with_dialect(top=top)) else COMMON_TOP)


def _honours_n(client: ChatClient) -> bool:
    """Whether `n` gives choices that differ. With one seed for all, samples would agree for no reason."""
    # Doing without n costs little, so any failure counts as a no.
    with suppress(RefusedError, BackendError), parsing(client.transport.url):
        choices = client.ask(_body(client, _OPEN_ENDED, n=2))
        return len({choice.generation(Scale.NONE, _TOKENS).text for choice in choices}) == 2
    return False


def _streams(client: ChatClient, greedy: Choice) -> bool:
    """Whether a stream has the log-probabilities and the token count that the whole reply has."""
    stream, pending = client.token_stream(_body(client), _TOKENS), client.start([_body(client)], stream=True)
    with suppress(RefusedError, BackendError), closing(pending), parsing(pending.url):
        for _, chunk in pending.arrivals(client.deadline):
            stream.add(chunk)
        streamed, whole = stream.finish()[0], greedy.generation(client.dialect.scale, _TOKENS)
        same = (streamed.trace.signals, streamed.prompt_tokens) == (whole.trace.signals, whole.prompt_tokens)
        return same and bool(streamed.text)
    return False


def _prefill(client: ChatClient, greedy: Choice) -> Prefill:
    """Have the server continue a count. The prompt's length tells that from counting on in a new turn."""
    with suppress(RefusedError, BackendError), parsing(client.transport.url):
        continued = client.ask(continuing(_body(client), _PREFIX))[0].generation(Scale.NONE, _TOKENS)
        words, echo = continued.text.split(), _PREFIX.split()
        if 0 < continued.prompt_tokens - greedy.prompt_tokens <= len(echo) + 1:
            if words[: len(echo) + 1] == [*echo, _NEXT]:
                return Prefill.ECHOED
            return Prefill.CONTINUED if words[:1] == [_NEXT] else Prefill.NONE
    return Prefill.NONE


def _is_tempered(client: ChatClient, greedy: Choice) -> bool:
    """Whether log-probabilities are taken after the temperature, as SGLang's are unless it is told otherwise."""
    if client.dialect.scale is Scale.LOGPROBS and not client.dialect.refused & {"temperature", "top_logprobs"}:
        with suppress(RefusedError):
            cooler = client.ask(_body(client, temperature=_COOLER, top_logprobs=COMMON_TOP))[0]
            ranks = list(zip(greedy.first_candidates[:_COMPARED_CANDIDATES], cooler.first_candidates, strict=False))
            if ranks and (gap := ranks[0][0] - ranks[-1][0]) > 0:
                return _DOUBLED[0] < (ranks[0][1] - ranks[-1][1]) / gap < _DOUBLED[1]
    return False
