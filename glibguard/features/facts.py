"""GLIB-SE for each fact in doubt: samples drawn at the fact, or else whole ones that the verifier reads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from glibguard.features.answers import is_open
from glibguard.features.state import CheckState, ScoredSpan, mean_energy
from glibguard.features.whole_samples import Compare, read_against_samples
from glibguard.policy import GhostGuard
from glibguard.risk.model import SpanKind
from glibguard.risk.posterior import posterior_of
from glibguard.text.words import Kind, Word, content_keys, split_words
from glibguard.turn.generation import Generation
from glibguard.turn.sampling import Branches, Fork, Program
from glibguard.verdict import Action, Cluster

# Room for a longer name than the draft's, or for an article before it.
_SPARE_TOKENS = 2
_MOST_TOKENS = 10
#: Many samples take the sentence another way, so a fact gets more of them than an answer does at first.
_SAMPLES = 3


def facts_in_doubt(state: CheckState, policy: GhostGuard) -> list[tuple[ScoredSpan, int]]:
    """Each span from memory that is no answer and needs samples, and how many. A claim that is lost needs none."""
    wanted = []
    for claim in (claim for claim in state.claims if is_open(state, claim, policy)):
        counts = [(span, _samples_for(state, span, policy)) for span in claim.spans]
        if not any(policy.action_at(state.span_risk(span)) is Action.ABSTAIN for span, count in counts if not count):
            wanted += [(span, count) for span, count in counts if count]
    return wanted


def _samples_for(state: CheckState, span: ScoredSpan, policy: GhostGuard) -> int:
    has_energies = span.signals.has_logprobs
    if span.answers or (has_energies and span.signals.kind is SpanKind.PROSE):
        return 0
    in_doubt = policy.first_samples(state.span_risk(span), has_energies=has_energies)
    return in_doubt and min(policy.max_samples, max(in_doubt, _SAMPLES))


def weigh_facts(state: CheckState, policy: GhostGuard, compare: Compare) -> Program[CheckState]:
    """Give each fact in doubt one wave of samples, all in the same passes."""
    wanted = facts_in_doubt(state, policy)
    if not wanted:
        return state
    drawn: Sequence[Generation] = []
    if policy.branch and state.draft.trace.tokens and state.draft.trace.logprob is not None:
        drawn = yield Branches(tuple(_fork(state, span, count) for span, count in wanted))
    if not drawn:
        spans, counts = zip(*wanted, strict=True)
        return (yield from read_against_samples(state, spans, max(counts), compare))
    left = iter(drawn)
    changed = [_settled(state, span, [next(left) for _ in range(count)]) for span, count in wanted]
    return replace(state.with_spans(changed), branches=(*state.branches, *drawn))


def _fork(state: CheckState, span: ScoredSpan, count: int) -> Fork:
    tokens = state.draft.trace.covering(span.location.start, span.location.end)
    return Fork(tokens.start, 0, count, min(_MOST_TOKENS, tokens.stop - tokens.start + _SPARE_TOKENS))


def _same(fact: str, keys: frozenset[str]) -> bool:
    """Whether these words give the fact: every number of it, and most of its other words."""
    words = [word for word in split_words(fact) if word.kind is not Kind.FUNCTION]
    held = [word.key in keys for word in words]
    return 2 * sum(held) > len(held) and all(word.key in keys for word in words if word.kind is Kind.NUMBER)


def _at_the_fact(fact: str, sample: str, said: frozenset[str]) -> str | None:
    """What a sample puts in the fact's place: the fact, or its rival.

    It is `None` for a sample that takes the sentence another way, or names something that the draft has nearby. That
    is a choice of words or of order, and says nothing for or against the fact (Fadeeva et al. 2024).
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


def _settled(state: CheckState, span: ScoredSpan, samples: Sequence[Generation]) -> ScoredSpan:
    """The span with the posterior of what its samples gave in its place. Those that gave nothing do not count."""
    fact, place = state.text_of(span), span.location
    # Later claims are left out, so that a claim can be released before they are written.
    said = content_keys(state.draft.text[state.parsed.start : (place.claim or (0, place.end))[1]])
    counts = Counter(filter(None, (_at_the_fact(fact, sample.text, said) for sample in samples)))
    rivals = [Cluster(text, count) for text, count in counts.most_common() if text != fact]
    posterior = posterior_of([Cluster(fact, counts[fact], True), *rivals], state.model.ghost(mean_energy(samples)))
    signals = replace(span.signals, samples=counts.total(), answer_mass=posterior.answer_mass)
    return replace(span, signals=signals, posterior=posterior, drawn=len(samples))
