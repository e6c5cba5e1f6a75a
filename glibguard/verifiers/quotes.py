"""Finding a model's quotation in the text that it claims to quote."""

import re
from bisect import bisect
from itertools import accumulate

from glibguard.text.blocks import Place

_TOKEN = re.compile(r"(\d+)|[^\W\d_]+")


class Quotable:
    """A text in which quotations are found by their letters and numbers.

    A faithful copy may differ in all the rest: line breaks, a word split at a line's end, Markdown, curly quotes, case.
    """

    def __init__(self, text: str) -> None:
        self._text, tokens = text, list(_TOKEN.finditer(text))
        self._places = [token.span() for token in tokens]
        keys = list(map(_key, tokens))
        self._keys, self._ends = "".join(keys), list(accumulate(map(len, keys)))

    def find(self, quote: str) -> Place | None:
        """Where the quotation first stands, if anywhere."""
        tokens = list(_TOKEN.finditer(quote))
        wanted = "".join(map(_key, tokens))
        if not wanted or (at := self._keys.find(wanted)) < 0:
            return None
        start, end = self._places[bisect(self._ends, at)][0], self._places[bisect(self._ends, at + len(wanted) - 1)][1]
        # The "$" before a first number, or the "%" after a last one.
        before, after = quote[: tokens[0].start()].lstrip(), quote[tokens[-1].end() :].rstrip()
        start -= len(before) if self._text.endswith(before, 0, start) else 0
        return start, end + (len(after) if self._text.startswith(after, end) else 0)


def _key(token: re.Match[str]) -> str:
    # Brackets keep "5 days" from matching inside "15 days".
    return f"<{token[0]}>" if token[1] else token[0].casefold()
