"""Private randomness for each draft and sample."""

import hashlib
import secrets

from glibguard.engine.request import Request


def draft_seed(request: Request) -> int:
    """A sampled draft varies from call to call unless the request has a seed."""
    return secrets.randbits(31) if request.decoding.seed is None else sample_seed(request, -1)


def sample_seed(request: Request, number: int) -> int:
    """A 31-bit seed, consecutive within a request and so distinct.

    With no seed given it still follows from the prompt, so that asking again cannot turn an abstention into an answer.
    """
    key = repr((request.decoding.seed or 0, [message["content"] for message in request.messages]))
    return (int.from_bytes(hashlib.blake2b(key.encode(), digest_size=4).digest()) + number) % 2**31
