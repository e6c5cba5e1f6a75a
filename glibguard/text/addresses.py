"""Email and web addresses, which are right only if every letter is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from urllib.parse import unquote

from linkify_it import LinkifyIt

# Markdown, JSON and tables put these hard against an address.
_RUN = re.compile(r'[^\s"`*<>|,()\[\]]+')
_SCHEME = re.compile(r"\A(?:mailto:|\w*:?//)?(?:www\.)?")
_MOST_STEPS = 12


@dataclass(frozen=True)
class Address:
    """An address at characters `start` to `end`. Its spellings, with or without a scheme, have the same `key`."""

    start: int
    end: int
    key: str
    #: It has no scheme, "www" or "@", so it may be a file's name, as "setup.py" is.
    bare: bool

    @property
    def implied(self) -> Iterator[str]:
        """Its key, and those of the site and the pages that it lies under."""
        yield self.key
        yield self.key.rpartition("@")[2]
        yield from islice((self.key[:at] for at, character in enumerate(self.key) if character in "/?#"), _MOST_STEPS)


def find_addresses(text: str) -> Iterator[Address]:
    """The addresses of a text, in order."""
    for run in _RUN.finditer(text):
        if "." in run[0][:-1] or "//" in run[0]:
            for found in _finder().match(run[0]) or ():
                written = unquote(found.raw).lower()
                key = _SCHEME.sub("", written)
                bare = key == written and not found.schema
                yield Address(run.start() + found.index, run.start() + found.last_index, key.rstrip("/"), bare)


@cache
def _finder() -> LinkifyIt:
    return LinkifyIt(options={"fuzzy_link": True, "fuzzy_email": True})
