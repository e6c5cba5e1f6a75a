"""GLIB-SE's Algorithm 1, as published."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from glibguard.engine.driver import Program
from glibguard.engine.sampling import Wave
from glibguard.judges.entailment import cluster
from glibguard.method.case import Case, mean_energy
from glibguard.method.clustering import AGREES
from glibguard.method.replies import read
from glibguard.verdict import Cluster, Posterior


def algorithm_one(
    case: Case,
    max_samples: int,
    posterior_at: Callable[[Sequence[Cluster], float | None], Posterior],
    has_converged: Callable[[Posterior, int], bool],
) -> Program[None]:
    """Draw whole samples one at a time, and cluster them by entailment both ways. The reply is judged as one."""
    texts: list[str] = []
    for number in range(max_samples):
        case.samples += yield Wave(number, 1, case.request.decoding.max_new_tokens)
        parsed = read(case.request.turn, case.samples[-1])
        texts.append("" if parsed.cut or not parsed.answers else parsed.reply)
        # The draft comes last, so that it changes no sample's cluster. A sample with no answer is a cluster of its own.
        answered = [*filter(None, texts), case.parsed.reply]
        ((*labels, served),) = cluster(lambda pairs: [score >= AGREES for score in case.support(pairs)], [answered])
        clusters = [Cluster(answered[labels.index(label)], n, label == served) for label, n in Counter(labels).items()]
        posterior = posterior_at([*clusters, *[Cluster("", 1)] * texts.count("")], mean_energy(case.samples))
        for span in case.spans:
            span.posterior, span.risk, span.drawn = posterior, -math.expm1(-posterior.entropy), number + 1
        for claim in case.claims:
            claim.doubt_limit, claim.miscalculated = 1.0, False
        if has_converged(posterior, number + 1):
            return
