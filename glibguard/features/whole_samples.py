"""Reading claims against whole samples, where no log-probabilities or no branches can speak for them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from glibguard.claims.pieces import Piece
from glibguard.features.state import CheckState, ScoredSpan, mean_energy
from glibguard.risk.posterior import posterior_of
from glibguard.turn.sampling import Program, SampleRequest
from glibguard.verdict import Cluster
from glibguard.verifiers.verification import Verification

#: Gives what the verifier makes of some pieces, with the text of one sample as their only passage.
Compare = Callable[[Sequence[Piece], str], Sequence[Verification]]


def read_against_samples(
    state: CheckState, spans: Sequence[ScoredSpan], count: int, compare: Compare
) -> Program[CheckState]:
    """A sample that contradicts a span's claim counts against it, support counts for it, and silence is neither."""
    # These are the answer's samples again, written out to their ends.
    samples = yield SampleRequest(0, count, state.request.decoding.max_new_tokens)
    wanted = {span.location for span in spans}
    claims = [claim for claim in state.claims if any(span.location in wanted for span in claim.spans)]
    readings = [compare([claim.piece for claim in claims], sample.reply) for sample in samples]
    ghost, changed = state.model.ghost(mean_energy(samples)), []
    for claim, found in zip(claims, zip(*readings, strict=True), strict=True):
        wrong = [state.model.risk(one.features) for one in found]
        confirmed = 1 - fmean(wrong)
        denied = fmean(risk * one.contradicted for risk, one in zip(wrong, found, strict=True))
        for span in (span for span in claim.spans if span.location in wanted):
            clusters = [Cluster(state.text_of(span), confirmed * count, served=True), Cluster("", denied * count)]
            signals = replace(span.signals, confirmed=confirmed, denied=denied)
            changed.append(replace(span, signals=signals, drawn=count, posterior=posterior_of(clusters, ghost)))
    return replace(state.with_spans(changed), samples=(*samples, *state.samples[count:]))
