"""Whether a reply gives a gold answer. It uses no model and shares no code with the judges that it is used to score."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import groupby, pairwise

from glibguard.grading.examples import Example
from glibguard.grading.words import MONTHS, UNITS, Token, same_word, tokens

_FEW_ANSWERS = 4
_MARKS = frozenset("=.,;:!?\n")
_FILLER_WORDS = (
    "a an the of in on at to for from by with and or as is are was were be been it its that this these those his her "
    "their he she they which who has have had do does did into about around approximately sir dr mr mrs"
)
_FILLER = frozenset(_FILLER_WORDS.split()) | _MARKS
_NEGATIONS = frozenset(("not", "no", "never", "neither", "nor", "nobody", "none", "nothing"))
_REFUSAL = re.compile(
    r"\bi (?:do|did|can|ca|could) not (?:know|find|answer|tell|say|determine)\b|\b(?:unanswerable|no answer)\b"
    r"|\b(?:can|ca) not be (?:answered|determined)\b|\b(?:no|not enough) information\b|^unknown\b"
    r"|\b(?:passage|context|text|story) does not (?:say|mention|state|specify|provide)\b"
    r"|\bis not (?:mentioned|stated|specified|provided|given)\b"
)


class Grader:
    """Grades replies of a word or a few sentences. Its rules for numbers, negation and endings are English."""

    def label(self, example: Example, text: str) -> bool | None:
        """Whether `text` is right: the example's own mark if it has one, else the grade. `None` with neither."""
        if example.correct is not None or example.answers is None:
            return example.correct
        return self.grade(example.question, example.answers, text, choices=example.choices or ())

    def grade(self, question: str, answers: Sequence[str], text: str, *, choices: Sequence[str] = ()) -> bool:
        """Whether `text` gives one of `answers`. With no answers the question has none, and only saying so is right."""
        asked, reply = tokens(question), tokens(text)
        golds = [tokens(answer) for answer in answers]
        if not golds or (_declines(reply) and ["unknown"] in golds):
            return _declines(reply)
        if choices:
            return _chosen([_label(tokens(choice)) for choice in choices], asked, reply) in [*map(_label, golds)]
        if any(answer.strip() in text for answer, gold in zip(answers, golds, strict=True) if answer and not gold):
            return True  # a symbol, such as "%"
        if len(answers) <= _FEW_ANSWERS:
            names = _names(text)
            return any(_gives(form, asked, reply, names) for answer in answers for form in _forms(answer))
        # A long list of aliases has the short forms already, and loosely related titles too: those must match whole.
        aliases = [answer for answer, gold in zip(answers, golds, strict=True) if not set(gold) <= {*asked, *_FILLER}]
        return self.grade(question, answers[:1], text) or any(_gives(alias, asked, reply, None) for alias in aliases)


def is_choice(answers: Sequence[str], choices: Sequence[str]) -> bool:
    """Whether any gold answer is one of the choices. If none is, no reply can be graded right."""
    labels = {tuple(_label(tokens(choice))) for choice in choices}
    return any(tuple(_label(tokens(answer))) in labels for answer in answers)


def _declines(reply: list[Token]) -> bool:
    return bool(_REFUSAL.search(" ".join(map(str, reply))))


def _content(text: list[Token]) -> list[Token]:
    return [token for token in text if token not in _FILLER]


def _label(text: list[Token]) -> list[Token]:
    return _content(text) or [token for token in text if token not in _MARKS]


def _has(text: list[Token], word: Token) -> bool:
    return any(same_word(word, token) for token in text)


def _echoed(asked: list[Token], reply: list[Token], length: int = 4) -> set[int]:
    """The places in the reply that lie in a run of `length` tokens copied from the question."""
    runs = {tuple(asked[i : i + length]) for i in range(len(asked) - length + 1)}
    return {i + j for i in range(len(reply)) if tuple(reply[i : i + length]) in runs for j in range(length)}


def _chosen(labels: list[list[Token]], asked: list[Token], reply: list[Token]) -> list[Token] | None:
    """The first label that the reply names and does not deny, preferring those outside quotations of the question."""
    if sorted(labels, key=str) == [["no"], ["yes"]]:
        return _yes_or_no(asked, reply)
    places = [i for i, token in enumerate(reply) if token not in _FILLER or [token] in labels]
    named = [
        (places[at], label)
        for at in range(len(places))
        for label in sorted(labels, key=len, reverse=True)
        if label
        and len(words := [reply[i] for i in places[at : at + len(label)]]) == len(label)
        and all(map(_names_label, label, words, strict=False))
        and not (at and reply[places[at - 1]] in _NEGATIONS)
    ]
    echoed = _echoed(asked, reply)
    if own := [label for i, label in named if i not in echoed]:
        return own[0]
    return named[0][1] if len({tuple(label) for _, label in named}) == 1 else None


def _names_label(label: Token, word: Token) -> bool:
    """A label may be given as its noun: "neutrality" for "neutral"."""
    return same_word(label, word) or word in (f"{str(label).removesuffix('e')}ity", f"{label}ness")


def _yes_or_no(asked: list[Token], reply: list[Token]) -> list[Token] | None:
    if not _content(reply) or _declines(reply):
        return None
    if "yes" in reply or "no" in reply[:1]:
        return ["no" if reply[0] == "no" else "yes"]
    sentence = reply[: reply.index(".")] if "." in reply else reply
    return ["no" if _NEGATIONS.intersection(sentence).difference(asked) else "yes"]


def _forms(answer: str) -> Iterator[str]:
    """A gold answer, and the parts of it that are answers too: "Munich, Bavaria", "Millie (or Millie Small)"."""
    plain = re.sub(r"\([^()]*\)", " ", answer)
    yield from dict.fromkeys([answer, plain, *plain.replace(" / ", " or ").split(" or ")])
    if len(_items(plain)) == 2 and ", " in plain and not any(map(str.isdigit, plain)):
        yield plain.partition(", ")[0]


def _items(answer: str) -> list[str]:
    return answer.replace(" and ", ", ").replace(" & ", ", ").split(", ")


def _gives(answer: str, asked: list[Token], reply: list[Token], names: list[list[Token]] | None) -> bool:
    """Whether the reply gives this answer. `names` are the reply's, or `None` to accept no answer given in part."""
    wanted = _label(tokens(answer))
    if not wanted:
        return False
    if wanted in (["yes"], ["no"]):
        return _yes_or_no(asked, reply) == wanted
    if len(wanted) == 1 and isinstance(wanted[0], Decimal) and _is_arithmetic(asked, reply):
        return _result(asked, reply) == wanted[0]
    new = [word for word in wanted if not _has(asked, word)]
    if not new:
        return _picks(wanted, asked, reply)
    said = [*reply, *(a + b for a, b in pairwise(reply) if isinstance(a, str) and isinstance(b, str))]
    missing = [word for word in new if not _has(said, word)]
    if not missing or "".join(map(str, wanted)) in said:
        return True
    return names is not None and _gives_enough(answer, new, missing, asked, reply, names)


def _gives_enough(
    answer: str,
    new: list[Token],
    missing: list[Token],
    asked: list[Token],
    reply: list[Token],
    names: list[list[Token]],
) -> bool:
    """Whether a reply that lacks some of `new`, the words that the question did not give away, is still right."""
    wanted = _label(tokens(answer))
    numbers = [word for word in new if isinstance(word, Decimal) or word in MONTHS]
    if numbers and len(new) - len(numbers) <= 2:
        lacking = [number for number in numbers if number in missing]
        if set(numbers) & set(MONTHS) and not set(reply) & set(MONTHS):
            # A year alone is a vaguer date, not a different one.
            years = [number for number in numbers if isinstance(number, Decimal) and number > 31]
            return bool(years) and not set(years) & set(lacking)
        if UNITS.intersection(missing) and UNITS.intersection(reply):
            return False
        # A number that is part of a name, as in "Apollo 11", does not stand for it.
        return not lacking and (isinstance(wanted[0], Decimal) or len(numbers) > 1 or not _is_name(answer))
    if 0 < answer.count(", ") < len(_items(answer)) - 1 and _is_name(answer):
        # A list such as "Estonia, Latvia and Lithuania" must be given whole.
        return all(_has(reply, words[-1]) for item in _items(answer) if (words := _label(tokens(item))))
    share = 1 - len(missing) / len(new)
    if share > 0.7:
        return True
    opening = min((answer.partition(link)[0] for link in (",", " of ", " in ", " from ", " to ")), key=len)
    lead = _content(tokens(opening)) or wanted
    if _is_name(answer):
        # A shorter form of a name is right. Another name that shares a word with it is not.
        shorter = (name for name in names if all(_has(wanted, word) for word in name))
        return share >= 0.3 and any(_has(name, word) for name in shorter for word in lead if word in new)
    if share < 0.5 or (share == 0.5 and all(word in missing for word in lead)):
        return False
    return len(wanted) > 2 or not _replaces(wanted, asked, reply)


def _replaces(wanted: list[Token], asked: list[Token], reply: list[Token]) -> bool:
    """Whether the reply puts a word of its own before the gold answer's noun: "Gothic" for "Tudor architecture"."""
    return any(same_word(word, wanted[-1]) and before not in (*_FILLER, *asked) for before, word in pairwise(reply))


def _is_name(answer: str) -> bool:
    return not any(word.islower() and word not in _FILLER for word in re.findall(r"\w\w+", answer))


def _names(text: str) -> list[list[Token]]:
    """Each run of capitalised words, without initials."""
    runs = groupby(re.findall(r"\b\w\.|[\w'’-]+|\S", text), key=lambda word: word[0].isupper())
    names = [_content(tokens(" ".join(words))) for capitalised, words in runs if capitalised]
    return [[word for word in name if isinstance(word, Decimal) or len(word) > 1] for name in names]


def _is_arithmetic(asked: list[Token], reply: list[Token]) -> bool:
    """Whether the reply shows a sum, or the question supplies two numbers and does not ask for a date."""
    return "=" in reply or (
        sum(isinstance(token, Decimal) for token in asked) >= 2
        and not {"when", "year"}.intersection(asked[:3] + asked[-4:] if "how" not in asked else ())
    )


def _result(asked: list[Token], reply: list[Token]) -> Decimal | None:
    """The number that worked arithmetic ends on: the last that is a result, or that the question did not supply."""
    numbers = [(i, token) for i, token in enumerate(reply) if isinstance(token, Decimal)]
    if reply[-1:] == ["="]:
        return None
    results = [n for i, n in numbers if n not in asked or {"=", "answer"}.intersection(reply[max(i - 2, 0) : i])]
    if results:
        return results[-1]
    echoed = _echoed(asked, reply, 5)
    own = [n for i, n in numbers if i not in echoed]
    return own[-1] if own else None


def _picks(wanted: list[Token], asked: list[Token], reply: list[Token]) -> bool:
    """Whether the reply singles out an answer whose words are all in the question, as in "Is it X or Y?"."""
    said = _label(reply)
    if not all(_has(said, word) for word in wanted):
        return False
    if all(_has(wanted, word) for word in said):
        return True
    options = _options(asked)
    if any(_has(options, word) for word in wanted):
        offered = [word for word in said if _has(options, word)]
        return bool(offered) and _has(wanted, offered[0])
    echoed = _echoed(asked, reply, len(wanted) + 2)
    own = [token for i, token in enumerate(reply) if i not in echoed]
    # Said outside any quotation of the question, and more often than the question says it.
    return all(_has(own, word) and reply.count(word) > asked.count(word) for word in wanted)


def _options(asked: list[Token]) -> list[Token]:
    """The words that a question offers to choose from, as in "red, white or blue"."""
    if "or" not in asked:
        return []
    at = asked.index("or")
    listed = [word for word, mark in pairwise(asked[max(at - 8, 0) : at]) if mark == ","]
    return _content(listed) + _content(asked[:at])[-1:] + _content(asked[at:])[:1]
