"""Choosing a threshold that keeps the error among served answers within `max_error`."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from glibguard.calibration.observations import FEWEST_LABELS, Observation
from glibguard.errors import CalibrationError
from glibguard.pipeline import Checker
from glibguard.risk.calibration import Promise
from glibguard.risk.guarantee import CONFIDENCE, choose_threshold
from glibguard.text.words import split_words
from glibguard.turn.messages import images_in
from glibguard.turn.sampling import replay
from glibguard.verdict import Action

_FITTING_SHARE = 0.4


def fit_promise(
    checker: Checker, fitting: Sequence[Observation], testing: Sequence[Observation], max_error: float, *, trims: bool
) -> Promise:
    """The promise that holds on `testing`, for a checker whose calibration was fitted on `fitting`."""
    policy_at = partial(checker.policy.promising, trims=trims)
    needed = cache(checker.needs_check)

    def tally(part: Sequence[Observation], threshold: float) -> tuple[int, int]:
        """How many replies are served, and how many of those are wrong."""
        check = replace(checker, policy=policy_at(threshold)).check
        verdicts = [replay(check(row.request, row.draft, needed(row.request.turn)), row.samples) for row in part]
        served = [pair for pair in zip(part, verdicts, strict=True) if pair[1].action is not Action.ABSTAIN]
        return len(served), sum(row.serves_error(verdict) for row, verdict in served)

    tested = cache(partial(tally, testing))
    threshold = choose_threshold(cache(partial(tally, fitting)), tested, max_error, (len(fitting), len(testing)))
    return Promise(max_error, CONFIDENCE, policy_at(threshold), len(testing), *tested(threshold))


def split(rows: Sequence[Observation]) -> tuple[list[Observation], list[Observation]]:
    """Rows to fit on, and independent rows to test on.

    Duplicates and turns of one conversation form a group, which stays on one side. The binomial bound needs independent
    trials, so each group on the testing side is represented by one of its rows.
    """
    keys: dict[object, int] = {}
    links = [(i, keys.setdefault(key, len(rows) + len(keys))) for i, row in enumerate(rows) for key in _group_keys(row)]
    size = len(rows) + len(keys)
    _, labels = connected_components(coo_array(([1] * len(links), tuple(zip(*links, strict=True))), shape=(size, size)))
    groups: dict[int, list[Observation]] = {}
    # Ordering by a hash shuffles the rows the same way whatever order they came in.
    for i in sorted(range(len(rows)), key=lambda i: hashlib.sha256(repr(rows[i].request.messages).encode()).digest()):
        groups.setdefault(labels[i], []).append(rows[i])
    ordered = list(groups.values())
    if len(ordered) < FEWEST_LABELS:
        raise CalibrationError(
            f"Without duplicates and turns of one conversation there are {len(ordered)} labelled questions. "
            f"Give at least {FEWEST_LABELS}; a promise usually takes several hundred."
        )
    edge = round(_FITTING_SHARE * len(ordered))
    return [row for group in ordered[:edge] for row in group], [group[0] for group in ordered[edge:]]


def _group_keys(row: Observation) -> list[object]:
    """What a row shares with its duplicates, and with the other turns of its conversation."""
    asked = [message["content"] for message in row.request.messages if message["role"] == "user"]
    for passage in row.request.turn.context or ():
        asked = [text.replace(passage, "") for text in asked]
    opening: tuple[object, ...] = (row.request.turn.context, *(word.key for word in split_words(asked[0])))
    opening += tuple(images_in(row.request.messages)[:1])
    return [opening] if row.conversation is None else [opening, row.conversation]
