"""The default judge."""

from collections.abc import Sequence

from glibguard.judges.base import Pair
from glibguard.judges.lexical import match
from glibguard.judges.nli import NLIJudge


class AnswerJudge:
    """Compares located answers by their words, and asks `nli` only where the words leave it open."""

    def __init__(self, nli: NLIJudge | None = None) -> None:
        self.nli = nli or NLIJudge()
        self.name = f"answer:{self.nli.model_name}"

    def support(self, question: str, pairs: Sequence[Pair]) -> Sequence[float]:
        matches = {pair: match(question, *pair) for pair in pairs}
        unclear = [pair for pair, found in matches.items() if not found.conclusive]
        entailed = dict(zip(unclear, self.nli.support(question, unclear), strict=True))
        return [max(matches[pair].share, entailed.get(pair, 0.0)) for pair in pairs]
