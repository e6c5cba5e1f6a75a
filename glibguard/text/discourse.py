"""Recognising sentences that are about the conversation and not the world: courtesies, lead-ins and refusals.

A sentence qualifies only if every word of it is known to be harmless, so a word that is not listed gets it checked.
"""

import re

from glibguard.text.lexicon import FUNCTION_WORDS, NO, YES
from glibguard.text.words import Kind, content_keys, fold, language, split_sentences, split_words

_DOES_NOT_KNOW = re.compile(
    r"\bi(?: really| honestly| simply)? (?:do not|don't) (?:really )?(?:know|have (?:\w+ ){0,3}"
    r"(?:information|idea|access|knowledge|data|details|answer|context|ability))"
    r"|\bi have no (?:\w+ )?(?:idea|information|way|knowledge)"
    r"|\bi(?:'m| am) (?:not (?:\w+ )?(?:sure|certain|aware|familiar|able)|unsure)"
    r"|\bunable to answer|\bi(?:'m| am) unable"
    r"|\bi (?:can't|cannot|can not|couldn't|could not) (?:answer|say|tell|find|provide|determine|help)"
    r"|\b(?:context|passages?|text|documents?) (?:\w+ )?(?:does not|doesn't|do not|don't) (?:\w+ly )?"
    r"(?:say|mention|provide|contain|specify|include)"
    r"|\bnot (?:mentioned|provided|specified|stated) in the (?:\w+ )?(?:context|passage|text|document)s?"
    r"|\bnot enough information|^no idea\b|\bich weiss (?:es |das )?(?:leider )?nicht|\bweiss ich (?:leider )?nicht"
    r"|\bkeine ahnung|\bich bin (?:mir )?nicht sicher|\bno (?:lo )?se\W*$"
    r"|^no (?:lo )?se(?= (?:que|quien|cuando|donde|cual|la)\b)"
    r"|\bno estoy segur[oa]|不知道|不确定|不清楚|无法回答"
)
#: Words for asking, answering, helping and the sources.
_TALK = content_keys(
    """able ability above access additional advice afraid AI anything apologies apologize apologise article ask assist
    assistance assistant aware below breakdown brief check clarification clarify concise context details determine
    document documentation data format structured objective
    general contain include familiar certain honestly simply estoy bin
    else enough exactly explain explanation feel find follow following further give given glad good great
    guide happy help helpful helps hope idea information interesting key know knowledge language let list look main
    mention mentioned model more need overview passage point provide provided query questions quick refer reference
    related relevant request say see short show simple source specific specify state stated step summary tell text
    tip try unable uncertain understand unfortunately unsure want way welcome word note conclusion overall absolutely
    definitely hmm alright leider tut mir leid weiss ahnung sicher gerne siento seguro segura
    抱歉对起知道确定清楚无法回答"""
)
_IDIOMS = re.compile(r"\b(?:feel free|no problem|good luck|(?:do not|don't) hesitate|(?:reach|point) out)\b")
_ADDRESSES = re.compile(
    r"\b(?:i|me|my|you|your|let's|here|below|following|follows|please|sure|certainly|of course|absolutely|okay|ok"
    r"|alright|hmm|thanks|hello|hi|sorry|hope|question|answer|gerne|tut mir leid|lo siento)\b|抱歉|对不起"
)
# "Yes, you can" and "it is" state something in harmless words.
_AFFIRMS = re.compile(
    r"\b(?:you|it|they|he|she|we)(?: \w+ly)? (?:can|may|do|does|did|is|are|was|were|will|must)\w*"
    r"(?:'t| not)?\W*$"
)
_HEDGES = re.compile(r"\b(?:maybe|perhaps|probably|i think|i guess|i believe|but|though|although)\b|[,;:–—]")
_PRESENTS = re.compile(r"\W*(?:\w+[,!] )?(?:here(?:'s| is| are)|below|the following|these are|follow these)\b")
_OPENING_REMARK = re.compile(r"[^,:!]{1,80}[,:!]\s+")
_SOURCE = r"(?:passages?|sources?|documents?|docs?|refs?|context)"
_NUMBERS = r"#?\d{1,3}(?:(?:[,;&–-]|,? and) ?(?:" + _SOURCE + r" )?\d{1,3}){0,9}"
#: A citation mark, or a mention of a numbered source.
CITATION = re.compile(
    rf"\[\^?(?:{_SOURCE}[ :_]{{0,2}})?{_NUMBERS}\]|【[^】\n]{{1,40}}】"
    rf"|\((?:[a-z]+ ){{0,3}}{_SOURCE}[ :]{{1,2}}{_NUMBERS}\)"
    r"|[\[(](?:source: ?)?[\w/-]{1,60}\.(?:md|pdf|txt|html|docx?)[\])]",
    re.IGNORECASE,
)
_NUMBERED_SOURCE = re.compile(rf"\b({_SOURCE}) {_NUMBERS}\b", re.IGNORECASE)
# A reply's own size is no fact about the world: "in 50 words", "three steps".
_COUNTED_TALK = re.compile(r"\b\w+[ -](?:\w+ )?(?=(?:words?|steps?|tips|ways|points)\b)")
_LONGEST_REFUSAL = 200


def new_words(text: str) -> frozenset[str]:
    """The keys of the words that are not known to be harmless."""
    text = _IDIOMS.sub(" ", text.lower())
    text = _COUNTED_TALK.sub(lambda found: _without_numbers(found[0]), text)
    return content_keys(text, language(text)) - _TALK


def _without_numbers(text: str) -> str:
    return " ".join(text[w.start : w.end] for w in split_words(text) if w.kind is not Kind.NUMBER) + " "


def _takes_a_side(folded: str) -> bool:
    words = re.findall(r"[\w']+", _IDIOMS.sub(" ", folded))
    return bool(_AFFIRMS.search(folded) or (YES | NO).intersection(words) - FUNCTION_WORDS["zh"])


def is_courtesy(sentence: str) -> bool:
    """Whether a sentence only greets, offers help or says what comes next."""
    folded = fold(sentence)
    return bool(_ADDRESSES.search(folded)) and not new_words(sentence) and not _takes_a_side(folded)


def announces(sentence: str) -> bool:
    """Whether a sentence opens as "Here is" does."""
    return bool(_PRESENTS.match(fold(sentence)))


def presents(sentence: str, asked: frozenset[str]) -> bool:
    """Whether a sentence only announces the thing that was asked for, whose words have the keys `asked`."""
    return announces(sentence) and new_words(sentence) <= asked


def mentions_refusal(sentence: str) -> bool:
    """Whether a sentence says, among other things, that something is not known."""
    return bool(_DOES_NOT_KNOW.search(fold(sentence)))


def is_refusal(sentence: str) -> bool:
    """Whether a sentence says that something is not known, and has no other clause that states or guesses anything."""
    folded = fold(sentence)
    if not (found := _DOES_NOT_KNOW.search(folded)):
        return False
    before, after = folded[: found.start()], folded[found.end() :]
    hedge = _HEDGES.search(after)
    other = f"{before} {after[hedge.start() :] if hedge else ''}"
    guesses = re.search(r"\b(?:if|whether|that) (?:it|the)\b", after) and new_words(after)
    return not (new_words(other) or _takes_a_side(other) or guesses)


def refusals(reply: str) -> list[str]:
    """The sentences that only refuse."""
    return [reply[start:end] for start, end in split_sentences(reply) if is_refusal(reply[start:end])]


def refusal_in(reply: str) -> str | None:
    """The first refusal, up to any words that could state or presuppose something. `None` if nothing is left of it."""
    sentence = next(iter(refusals(reply)), "")
    if sentence and not new_words(sentence):
        return sentence
    heads = (sentence[: word.end] for word in split_words(sentence[:_LONGEST_REFUSAL]))
    head = next(filter(mentions_refusal, heads), None)
    return None if head is None or new_words(head) else f"{head}."


def without_remarks(sentence: str) -> str:
    """A sentence without its citations, and without an opening such as "According to the passage,"."""
    sentence = _NUMBERED_SOURCE.sub(r"\1", CITATION.sub("", sentence))
    sentence = re.sub(r" (?=[.,;:!?](?: |$))", "", " ".join(sentence.split()))
    while (opening := _OPENING_REMARK.match(sentence)) and not new_words(opening[0]):
        rest = sentence[opening.end() :]
        if _takes_a_side(fold(opening[0])) or re.search(r"(?i)\b(?:if|not|no|never)\b|n't", opening[0]) or not rest:
            break
        sentence = rest[0].upper() + rest[1:]
    return sentence
