"""Private randomness for each draft and sample."""

import hashlib
import random
import secrets
from threading import Event
from weakref import WeakKeyDictionary

from glibguard.turn.messages import images_in
from glibguard.turn.request import Request

# Keyed by a request's `cancelled` event, which is its own and is shared by its copies.
_drawn: WeakKeyDictionary[Event, int] = WeakKeyDictionary()


def draft_seed(request: Request) -> int:
    """A sampled draft varies from call to call unless the request has a seed, but not when a call is tried again."""
    if request.decoding.seed is None:
        return _drawn.setdefault(request.cancelled, secrets.randbits(31))
    return sample_seed(request, -1)


def sample_seed(request: Request, number: int) -> int:
    """A 31-bit seed, consecutive within a request and so distinct.

    With no seed given it still follows from the prompt, so that asking again cannot turn an abstention into an answer.
    """
    key = repr((request.decoding.seed or 0, [message["content"] for message in request.messages]))
    key += "".join(image.sha256 for image in images_in(request.messages))
    return (int.from_bytes(hashlib.blake2b(key.encode(), digest_size=4).digest()) + number) % 2**31


def fork_seed(request: Request, at: int, number: int) -> int:
    """`sample_seed`, for a sample that goes on from the draft's first `at` tokens."""
    return random.Random(f"{sample_seed(request, number)} {at}").getrandbits(31)
