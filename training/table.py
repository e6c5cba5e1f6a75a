"""Write the tables of features and labels that `make fit` reads. Run it again after training, or for a new feature.

python -m training.table answers RUN...       recorded runs of questions from memory
python -m training.table samples RUN...       the same drafts, read against their whole samples by the verifier
python -m training.table grounded RUN...      recorded runs of questions with passages
python -m training.table facts films.run.jsonl    with films.jsonl beside it, which has each film's facts
python -m training.table evidence training/examples ragtruth.jsonl
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from benchmarks.long_answers import graded
from glibguard.calibration.branches import weigh_every_fact
from glibguard.calibration.observations import Observation
from glibguard.claims.pieces import split_pieces
from glibguard.evaluation import baselines, entailment
from glibguard.evaluation.memoized import remembering
from glibguard.evaluation.runs import read_run
from glibguard.features.answers import weigh_answers
from glibguard.features.state import CheckState, ScoredSpan
from glibguard.features.whole_samples import read_against_samples
from glibguard.policy import GhostGuard
from glibguard.risk.model import RiskModel, Signals, SpanKind
from glibguard.runtime.defaults import build_checker, default_nli
from glibguard.turn.request import Request
from glibguard.turn.sampling import TooFewSamplesError
from training.batches import is_wrong
from training.labelled import HELD_OUT, Reply, place, read_rows, read_written

TABLES = Path(__file__).with_name("features")
#: The share of RAGTruth's sources that the risk is fitted on. Those below are trained on, and those above reported.
_RAGTRUTH = (0.6, 0.68)
_SAMPLES_READ, _DRAFTS_READ, _DRAFTS_WITH_PASSAGES = 2, 60, 150
_POLICY = GhostGuard(check_every_turn=True)


def _scored(path: Path, checker, limit: int | None = None) -> Iterator[tuple[dict, CheckState, Observation]]:
    """Each draft that has claims: the start of its row, its state after one pass, and its generations."""
    run = read_run(path)
    for record in run.records[:limit]:
        seen = record.observation(run.settings)
        state = checker.open(seen.request, seen.draft, RiskModel())
        if state.parsed.answers and (state := checker.score(state, split_pieces(state.parsed.reply))).claims:
            yield {"source": run.identity["model"], "id": record.example.id, "wrong": seen.wrong}, state, seen


def _signals(span: ScoredSpan) -> dict:
    """Those that differ from their defaults."""
    return {name: value for name, value in asdict(span.signals).items() if value != getattr(Signals, name)}


def answers(path: Path) -> Iterator[dict]:
    """The signals of each draft's answer, what 2 and 4 samples say of it, and every pooling of its energies."""
    with entailment.stored_beside(path, default_nli()) as stored:
        for row, state, seen in _scored(path, remembering(build_checker(policy=_POLICY), stored)):
            for span in state.answers[:1]:
                trace = state.draft.trace
                after = [seen.replay(weigh_answers(state, GhostGuard.exhaustive(n))).answers[0] for n in (2, 4)]
                tokens = trace.covering(span.location.start, span.location.end)
                yield row | {
                    "signals": _signals(span),
                    "samples": [[s.drawn, s.posterior.answer_mass, s.posterior.clusters[0].count] for s in after],
                    "energies": dict(baselines.pooled_energies(trace, tokens)),
                }


def samples(path: Path) -> Iterator[dict]:
    checker = build_checker(policy=_POLICY)
    for row, state, seen in _scored(path, checker, _DRAFTS_READ):
        if state.answers:
            compare = partial(checker.verifier.compare, state.request)
            after = seen.replay(read_against_samples(state, state.answers[:1], _SAMPLES_READ, compare))
            yield row | {"signals": _signals(after.answers[0])}


def grounded(path: Path) -> Iterator[dict]:
    for row, state, _ in _scored(path, build_checker(policy=_POLICY), _DRAFTS_WITH_PASSAGES):
        yield from (row | {"terms": state.terms(claim)} for claim in state.claims[:1] if claim.answers)


def facts(path: Path) -> Iterator[dict]:
    """The first year and director that each draft gives, with what the samples at them say."""
    films = path.with_name(path.name.replace(".run", "")).read_text(encoding="utf-8").splitlines()
    gold, checker = {film["id"]: film["facts"] for film in map(json.loads, films)}, build_checker(policy=_POLICY)
    for row, state, seen in _scored(path, checker):
        try:
            state = seen.replay(weigh_every_fact(checker, state))
        except TooFewSamplesError:
            continue
        for start, end, false in graded(state.draft.text, gold[row["id"]]):
            spans = [s for s in state.spans if s.location.start < end and start < s.location.end]
            yield from [
                row | {"wrong": false, "signals": _signals(s)} for s in spans if s.signals.kind is SpanKind.FACT
            ][:1]


def evidence(path: Path) -> Iterator[dict]:
    """A row for each distinct piece of the held-out written sets, or of some of RAGTruth."""
    verifier = build_checker().verifier

    def rows(source: str, reply: Reply, only_wrong: bool = False) -> Iterator[dict]:
        request = replace(Request.build("?"), turn=reply.turn)
        pieces = [piece for piece in split_pieces(reply.text) if is_wrong(piece, reply) or not only_wrong]
        for piece, found in zip(pieces, verifier.verify(request, pieces), strict=True):
            yield {"source": source, "id": reply.source, "wrong": is_wrong(piece, reply), "terms": found.features}

    if path.is_file():
        for reply in read_rows(path):
            if _RAGTRUTH[0] <= place(reply.source) < _RAGTRUTH[1]:
                yield from rows(path.stem, reply)
    for file in sorted(path.glob("*.txt")):
        for sound, *faulty in read_written(file):
            if place(sound.source) < HELD_OUT and sound.turn.context:
                source = "languages" if file.name.startswith("languages") else "written"
                yield from rows(source, sound)
                # One fault a reply keeps the table quick to rebuild. The rarer kinds go first.
                faulty.sort(key=lambda reply: (reply.kind not in ("citation", "quotation", "code"), place(reply.text)))
                for reply in faulty[:1]:
                    yield from rows(source, reply, only_wrong=True)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (answers, samples, grounded, facts, evidence)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("inputs", type=Path, nargs="+")
    given = parser.parse_args()
    for path in given.inputs:
        rounded = json.loads(json.dumps(list(tables[given.table](path))), parse_float=lambda x: round(float(x), 3))
        table = TABLES / f"{given.table}.{path.name.partition('.')[0]}.jsonl"
        table.write_text("".join(f"{json.dumps(row)}\n" for row in rounded), encoding="utf-8")
