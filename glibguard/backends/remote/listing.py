"""What a server says of itself: its models, and how many replies it can write at once."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from glibguard.backends.remote.dialect import ENGINES, Served
from glibguard.backends.remote.exchange import Deadline
from glibguard.backends.remote.failures import DeniedError, RefusedError, reading
from glibguard.backends.remote.transport import Transport
from glibguard.errors import BackendError, InputError

# vLLM and SGLang do not say. Both take far more by default, but a step for this many costs little more than for one.
_BATCHED_SLOTS = 16


def find_model(transport: Transport, model: str | None, deadline: Deadline) -> Served:
    """The model to ask for."""
    if deployment := unquote(transport.url.partition("/openai/deployments/")[2]):
        # On Azure the URL chooses the model.
        return Served(model or deployment, model or deployment)
    try:
        listing = transport.fetch("models", None, deadline)
    except (RefusedError, DeniedError):
        if model is None:
            raise
        return Served(model, model)
    with reading(transport.url):
        cards = {str(card["id"]): card for card in listing["data"] or ()}
        name = next(iter(cards)) if model is None and len(cards) == 1 else model
        if card := next((c for key, c in cards.items() if name in (key, *(c.get("aliases") or ()))), None):
            return _served(card, cards)
        # Others accept names that they do not list. llama.cpp answers to any name, with the one model that it has.
        if name is not None and not any(c.get("owned_by") in ("vllm", "llamacpp") for c in cards.values()):
            return Served(name, name)
    listed = ", ".join(repr(key[:100]) for key in list(cards)[:8]) + ", ..." * (len(cards) > 8)
    raise InputError(f"Name one of the server's models with model= (--model). It lists: {listed or 'none'}.")


def count_slots(transport: Transport, served: Served, deadline: Deadline) -> int:
    """See `Dialect.slots`."""
    if served.owner != "llamacpp":
        return _BATCHED_SLOTS if served.owner in ENGINES else 0
    with suppress(RefusedError, BackendError), reading(transport.url):
        return int(transport.fetch(transport.beside("props"), None, deadline)["total_slots"])
    return 0


def _served(card: Mapping[str, Any], cards: Mapping[str, Mapping[str, Any]]) -> Served:
    """vLLM gives each name's checkpoint as `root`, and an adapter's model as `parent`."""
    parent = card.get("parent")
    base = cards.get(parent, {"id": parent}) if parent else card
    path = PurePosixPath(base.get("root") or base["id"])
    weights = path.name if path.is_absolute() else str(path)
    return Served(card["id"], weights, str(card["id"]) if parent else "none", str(card.get("owned_by")))
