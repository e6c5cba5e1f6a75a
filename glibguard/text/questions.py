"""What kind of answer a question wants."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise

from glibguard.text.languages import fold, language
from glibguard.text.words import Kind, content_keys, split_sentences, split_words


class Wants(Enum):
    """A kind of answer."""

    NUMBER = auto()
    DATE = auto()
    NAME = auto()
    #: An explanation, in which a name or a number is only a part.
    PHRASE = auto()


_CUES = {
    Wants.NUMBER: r"how (?:many|much|old|long|far|tall|high|big|large|deep|wide|heavy|fast|often)|wie ?viel\w*"
    r"|wie (?:alt|hoch|lang|weit|gross)|cuant[oa]s?|多少|几|calculate|compute|solve"
    r"|what(?:'s| is| was)? (?:the )?(?:\w+ )?(?:number|percent\w*|sum|product|total|price|cost|population|age|fee)",
    Wants.DATE: r"when|(?:what|which) (?:year|date|century|decade|month)|wann|welchem jahr|cuando|que ano"
    r"|哪一?年|什么时候",
    Wants.NAME: r"who|whom|whose|where|wer|wen|wem|wo|quien(?:es)?|donde|谁|哪里",
    Wants.PHRASE: r"why|how (?:do|does|did|can|could|should|to|is|are|was|were)|explain|describe|tell me about"
    r"|summari[sz]e|compare|warum"
    r"|por que|为什么|what (?:causes|happens|happened|should i (?:do|try))|what(?:'s| is) the difference",
}
_CUE = re.compile(
    "(?<![a-z])(?:" + "|".join(f"(?P<{wants.name}>{cue})" for wants, cue in _CUES.items()) + "|what|which)(?![a-z])"
)
#: How a question opens that wants a yes or a no.
_POLAR = re.compile(
    r"\W*(?:(?:and|but|so) )?(?:is|are|was|were|do|does|did|has|have|had|can|could|will|would|should"
    r"|ist|sind|waren|haben|kann|gibt|wurde|es|fue|hay|tiene|puede|esta)\b"
    r"(?! (?:you (?:tell|name|know|give|explain|list|say)|ist|sind)\b)|.*吗"
)
_HOW_MANY = ("many", "viele", "cuantos", "cuantas")
_OPERATOR = re.compile(r"\d\s*(?:[-+*/×÷^x%]|plus|minus|times|divided by|multiplied by)\s*(?:of )?\(?\d")
_BIOGRAPHY = re.compile(r"[Ww]ho (?:is|was)(?: [A-Z][\w.-]*){1,4}\??")
_ALTERNATIVES = re.compile(r"(?:(?:\w+, ){1,4}|(?:\w+ ){0,2})\w+,? (?:or|oder) (?:\w+ ?){1,3}")
_EXAMPLES = re.compile(
    r"\b(?:list|name|give(?: me)?|what are|tell me) "
    r"(?:any|some|several|a few|a couple|two|three|four|five|six|ten|\d+)\b"
    r"|\bexamples? of\b|(?:^|[.!?] |you |please )(?:suggest|recommend|list)\b"
)


@dataclass(frozen=True)
class ParsedQuestion:
    """A question, as far as its wording tells."""

    #: The sentences that ask, without an instruction or a story before them.
    text: str
    #: In the order asked. Empty where the wording does not say.
    wants: tuple[Wants, ...]
    polar: bool
    calculation: bool
    #: Keys of the words that the question supplies, which therefore cannot be its answer.
    given: frozenset[str]
    #: Keys of the words that it offers as answers, as in "Paris or Rome?".
    offered: frozenset[str]
    #: Keys of what it wants counted, as in "How many legs".
    counted: frozenset[str]
    #: It asks for some of many right answers, as "List three" and "Name any" do.
    examples: bool = False

    @property
    def free(self) -> bool:
        """Whether sound replies can differ from their first word on, as explanations and examples do."""
        return self.examples or self.wants == (Wants.PHRASE,)


def is_question(sentence: str) -> bool:
    """Whether it ends in a question mark, or opens with a question word and has no full stop."""
    unpunctuated = sentence[-1:].isalnum() and _CUE.match(fold(sentence[:40]))
    return sentence.rstrip("*_)!").endswith(("?", "？", "؟")) or bool(unpunctuated)


@lru_cache(maxsize=256)
def read_question(question: str) -> ParsedQuestion:
    """Analyse a question."""
    lang = language(question)
    sentences = [question[start:end] for start, end in split_sentences(question, typed=True)] or [question]
    asking = [s for s in sentences if s.endswith(("?", "？"))] or [s for s in sentences if _CUE.search(fold(s))]
    text = " ".join(asking[-3:] or sentences[-3:])
    wants = tuple(dict.fromkeys(kind for sentence in asking[-3:] for kind in _wanted(fold(sentence))))
    if _BIOGRAPHY.fullmatch(text):
        wants = (Wants.PHRASE,)
    # "One" is mostly a pronoun, as in "which one", and must stay free to be the answer.
    words = [word for word in split_words(question, lang) if question[word.start : word.end].lower() != "one"]
    given = frozenset(word.key for word in words if word.kind is not Kind.FUNCTION)
    numbers = [word for word in words if word.kind is Kind.NUMBER]
    calculation = (wants == (Wants.NUMBER,) and len(numbers) >= 2) or (not wants and bool(_OPERATOR.search(text)))
    offered = content_keys(" ".join(_ALTERNATIVES.findall(text[-300:])), lang)
    polar = bool(_POLAR.match(fold(text))) and not wants and not offered
    counted = frozenset(b.key for a, b in pairwise(words) if fold(question[a.start : a.end]) in _HOW_MANY)
    examples = bool(_EXAMPLES.search(fold(text)))
    return ParsedQuestion(text, wants, polar, calculation and not polar, given, offered, counted, examples)


def _wanted(sentence: str) -> list[Wants]:
    """What the question word asks for, and any further one after "and". Other cues begin subordinate clauses."""
    cues = list(_CUE.finditer(sentence))
    # In "When he died, who ruled?" the first cue only sets the scene.
    if len(cues) > 1 and cues[0][0] == "when" and not _POLAR.match(sentence[cues[0].end() :]):
        cues = cues[1:]
    if len(cues) > 1 and any(cue.lastgroup == "NUMBER" for cue in cues) and " and " not in sentence:
        cues = [cue for cue in cues if cue.lastgroup == "NUMBER"]
    chosen = cues[:1] + [cue for cue in cues[1:] if sentence[: cue.start()].endswith((" and ", " und ", " y "))]
    return [Wants[cue.lastgroup] for cue in chosen if cue.lastgroup]
