"""Recognising a reply that only says that the model does not know."""

import re

from glibguard.text.lexicon import FUNCTION_WORDS, NO, YES
from glibguard.text.words import fold, split_sentences

_DOES_NOT_KNOW = re.compile(
    r"\bi(?: really| honestly| simply)? (?:do not|don't) (?:really )?(?:know|have (?:\w+ ){0,3}"
    r"(?:information|idea|access|knowledge|data|details|answer|context|ability))"
    r"|\bi have no (?:\w+ )?(?:idea|information|way|knowledge)"
    r"|\bi(?:'m| am) (?:not (?:\w+ )?(?:sure|certain|aware|familiar|able)|unsure|unable)"
    r"|\bi (?:can't|cannot|can not|couldn't|could not) (?:answer|say|tell|find|provide|determine|help)"
    r"|\b(?:context|passage|text|documents?) (?:\w+ )?(?:does not|doesn't|do not|don't) "
    r"(?:say|mention|provide|contain|specify|include)"
    r"|\bnot (?:mentioned|provided|specified|stated) in the (?:\w+ )?(?:context|passage|text|document)"
    r"|\bnot enough information|^no idea\b|\bich weiss (?:es |das )?(?:leider )?nicht|\bweiss ich (?:leider )?nicht"
    r"|\bkeine ahnung|\bich bin (?:mir )?nicht sicher|\bno (?:lo )?se\W*$"
    r"|^no (?:lo )?se (?:que|quien|cuando|donde|cual|la)\b"
    r"|\bno estoy segur[oa]|不知道|不确定|不清楚|无法回答"
)
_COURTESY = re.compile(
    r"\b(?:sorry|apolog\w+|afraid|unfortunately|as an? (?:[\w-]+ ){0,2}(?:ai|model|assistant)|please|could you|can you"
    r"|if you|let me know|happy to|recommend (?:check|consult|contact)\w*|anything else|leider|tut mir leid"
    r"|i(?:'m| am) (?:designed|here|only|just an?)|lo siento)\b|抱歉|对不起"
)
_SIGN_OFF = re.compile(r"\b(?:let me know|hope (?:this|that)|feel free|happy to help|anything else|other questions)\b")
# A courtesy can carry a claim, as in "I'm afraid the fee is $40" or "please call 555 0100".
_STATES = re.compile(r"\d|(?<!there )\b(?:is|are|was|were|it's)\b(?! there| anything)")
_CLAUSE = re.compile(r"[,;:，；]|\s[-–—]+\s|\b(?:but|however|though|although|aber|pero)\b|但是?")


def only_refuses(text: str) -> bool:
    """Whether the reply says that the model does not know, and claims nothing. A hedged claim is still a claim."""
    folded = fold(text)
    if not _DOES_NOT_KNOW.search(folded.strip()) and not any(map(_DOES_NOT_KNOW.search, _CLAUSE.split(folded))):
        return False
    clauses = [part.strip() for start, end in split_sentences(text) for part in _CLAUSE.split(fold(text[start:end]))]
    return all(_claims_nothing(clause) for clause in clauses if _has_content(clause))


def _has_content(clause: str) -> bool:
    return any(word not in FUNCTION_WORDS["en"] or word in YES | NO for word in re.findall(r"[\w']+", clause))


def _claims_nothing(clause: str) -> bool:
    if _DOES_NOT_KNOW.search(clause):
        return not re.search(r"\b(?:maybe|perhaps|probably|i think|i guess|(?:if|whether|that) (?:it|the))\b", clause)
    return bool(_COURTESY.search(clause)) and not _STATES.search(clause)


def is_courtesy(sentence: str) -> bool:
    """Whether a sentence, in lower case, only offers more help."""
    return bool(_SIGN_OFF.search(sentence)) and not _STATES.search(sentence)
