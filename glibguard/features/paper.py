"""GLIB-SE's Algorithm 1, as published."""

import math
from collections import Counter
from dataclasses import replace

from glibguard.features.clustering import AGREES
from glibguard.features.replies import read
from glibguard.features.state import CheckState, mean_energy
from glibguard.judges.entailment import cluster
from glibguard.policy import PaperPolicy
from glibguard.risk.posterior import ghost_prior, posterior_of
from glibguard.turn.sampling import Program, SampleRequest
from glibguard.verdict import Cluster


def algorithm_one(state: CheckState, policy: PaperPolicy) -> Program[CheckState]:
    """Draw whole samples one at a time, and cluster them by entailment both ways. The reply is judged as one."""
    tau = state.model.tau if policy.tau is None else policy.tau
    texts: list[str] = []
    support = state.support
    for number in range(policy.max_samples):
        drawn = yield SampleRequest(number, 1, state.request.decoding.max_new_tokens)
        state = replace(state, samples=(*state.samples, *drawn))
        parsed = read(state.request.turn, state.samples[-1])
        texts.append("" if parsed.cut or not parsed.answers else parsed.reply)
        # The draft comes last, so that it changes no sample's cluster. A sample with no answer is a cluster of its own.
        answered = [*filter(None, texts), state.parsed.reply]
        ((*labels, served),) = cluster(lambda pairs: [score >= AGREES for score in support(pairs)], [answered])
        clusters = [Cluster(answered[labels.index(label)], n, label == served) for label, n in Counter(labels).items()]
        energy = mean_energy(state.samples)
        ghost = ghost_prior(tau if energy is None else energy, tau, policy.s_max, policy.temperature, policy.alpha_base)
        posterior = posterior_of([*clusters, *[Cluster("", 1)] * texts.count("")], ghost, policy.alpha_base)
        if posterior.variance < policy.epsilon and len(texts) >= policy.min_samples:
            break
    spans = [replace(span, posterior=posterior, drawn=len(texts)) for span in state.spans]
    return replace(state.with_spans(spans), entropy_risk=-math.expm1(-posterior.entropy))
