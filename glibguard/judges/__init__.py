"""Judges say whether two answers mean the same."""

from glibguard.judges.answer import AnswerJudge
from glibguard.judges.base import Judge, Pair
from glibguard.judges.embedding import EmbeddingJudge
from glibguard.judges.lexical import LexicalJudge
from glibguard.judges.llm import LLMJudge
from glibguard.judges.nli import DEFAULT_NLI, MULTILINGUAL_NLI, NLIJudge

__all__ = [
    "DEFAULT_NLI",
    "MULTILINGUAL_NLI",
    "AnswerJudge",
    "EmbeddingJudge",
    "Judge",
    "LLMJudge",
    "LexicalJudge",
    "NLIJudge",
    "Pair",
]
