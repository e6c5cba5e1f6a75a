"""GLIB-SE for each fact in doubt: samples drawn at the fact, or else whole ones that are searched for it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from glibguard.engine.driver import Program
from glibguard.engine.sampling import Branches, Fork, Wave
from glibguard.generation import Generation
from glibguard.method.case import Case, OpenSpan, mean_energy
from glibguard.method.posterior import posterior_of
from glibguard.method.protocols import Sampler
from glibguard.method.risk import SpanKind
from glibguard.text.words import Kind, Word, content_keys, split_words
from glibguard.verdict import Action, Cluster

# Room for a longer name than the draft's, or for an article before it.
_SPARE_TOKENS = 2
_MOST_TOKENS = 10
# How far, in log-odds, samples that only reword the sentence can lower a fact's risk.
_REACH = 2.0


def facts_in_doubt(case: Case, policy: Sampler) -> list[tuple[OpenSpan, int]]:
    """Each fact from memory that needs samples, and how many. A claim that is lost already needs none."""
    wanted = []
    for claim in case.claims:
        facts = [span for span in claim.spans if span.signals.kind is SpanKind.FACT and claim.finding is None]
        counts = [(span, _samples_for(span, policy)) for span in facts]
        settled = [span for span in claim.spans if not any(span is fact and count for fact, count in counts)]
        if not any(policy.action_at(span.risk) is Action.ABSTAIN for span in settled):
            wanted += [(span, count) for span, count in counts if count and not span.drawn]
    return wanted


def _samples_for(span: OpenSpan, policy: Sampler) -> int:
    return policy.next_wave(span.risk, span.drawn, has_energies=span.signals.span_surprise is not None, reach=_REACH)


def weigh_facts(case: Case, policy: Sampler) -> Program[None]:
    """Give each fact in doubt one wave of samples, all in the same passes."""
    wanted = facts_in_doubt(case, policy)
    if not wanted:
        return
    drawn: Sequence[Generation] = []
    if policy.branch and case.draft.trace.tokens:
        drawn = yield Branches(tuple(_fork(case, span, count) for span, count in wanted))
    if drawn:
        case.branches += drawn
        left = iter(drawn)
        for span, count in wanted:
            samples, place = [next(left) for _ in range(count)], span.location
            # Later claims are left out, so that a claim can be released before they are written.
            said = content_keys(case.draft.text[case.parsed.start : (place.claim or (0, place.end))[1]])
            _settle(case, span, samples, [_at_the_fact(case.text_of(span), sample.text, said) for sample in samples])
        return
    # These are the answer's samples again, written out to their ends.
    whole = yield Wave(0, max(count for _, count in wanted), case.request.decoding.max_new_tokens)
    case.samples[: len(whole)] = whole
    for span, _ in wanted:
        fact = case.text_of(span)
        _settle(case, span, whole, [fact if _same(fact, content_keys(sample.reply)) else "" for sample in whole])


def _fork(case: Case, span: OpenSpan, count: int) -> Fork:
    tokens = case.draft.trace.covering(span.location.start, span.location.end)
    return Fork(tokens.start, 0, count, min(_MOST_TOKENS, tokens.stop - tokens.start + _SPARE_TOKENS))


def _same(fact: str, keys: frozenset[str]) -> bool:
    """Whether these words give the fact: every number of it, and most of its other words."""
    words = [word for word in split_words(fact) if word.kind is not Kind.FUNCTION]
    held = [word.key in keys for word in words]
    return 2 * sum(held) > len(held) and all(word.key in keys for word in words if word.kind is Kind.NUMBER)


def _at_the_fact(fact: str, sample: str, said: frozenset[str]) -> str | None:
    """What a sample puts in the fact's place: the fact, or its rival.

    It is `None` for a sample that takes the sentence another way, or names something that the draft has nearby. That
    is a choice of words or of order, and says nothing against the fact (Fadeeva et al. 2024).
    """
    words = [word for word in split_words(sample) if word.kind is not Kind.FUNCTION]
    if _same(fact, frozenset(word.key for word in words)):
        return fact
    kinds = {word.kind for word in split_words(fact)} - {Kind.FUNCTION}
    rival: list[Word] = []
    for word in words:
        if word.kind not in kinds:
            break
        rival.append(word)
    if not rival or all(word.key in said - content_keys(fact) for word in rival):
        return None
    return sample[rival[0].start : rival[-1].end]


def _settle(case: Case, span: OpenSpan, samples: Sequence[Generation], given: Sequence[str | None]) -> None:
    """Form the posterior from what each sample gave in the fact's place."""
    fact = case.text_of(span)
    counts = Counter(fact if text is None else text for text in given)
    span.signals = replace(span.signals, reworded=given.count(None) / len(given))
    rivals = [Cluster(text, count) for text, count in counts.most_common() if text != fact]
    span.drawn = len(samples)
    span.posterior = posterior_of([Cluster(fact, counts[fact], True), *rivals], case.model.ghost(mean_energy(samples)))
    span.rate(case.model, len(given))
