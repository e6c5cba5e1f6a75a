"""Write the tables of features and labels that `make fit` reads. Run it again after training, or for a new feature.

python -m training.table answers RUN...    recorded runs of questions from memory, one for each family of models
python -m training.table samples RUN...    the same drafts, read against their whole samples by the verifier
python -m training.table grounded RUN...   recorded runs of questions with passages
python -m training.table evidence DATA     labelled replies that the verifier was not trained on
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from glibguard.claims.pieces import split_pieces
from glibguard.evaluation import baselines, entailment
from glibguard.evaluation.memoized import remembering
from glibguard.evaluation.runs import read_run
from glibguard.features.answers import weigh_answers
from glibguard.features.state import CheckState
from glibguard.features.whole_samples import read_against_samples
from glibguard.policy import GhostGuard
from glibguard.risk.model import RiskModel
from glibguard.runtime.defaults import build_checker, default_nli
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.turn.sampling import replay
from training.batches import is_wrong
from training.labelled import EXAMPLES, HELD_OUT, Reply, place, read_rows, read_written

TABLES = Path(__file__).with_name("features")
#: The share of RAGTruth's sources that the risk is fitted on. Those below are trained on, and those above reported.
_RAGTRUTH = (0.6, 0.68)
_SAMPLES_READ, _DRAFTS_READ = 2, 70


def _cases(path: Path, checker, limit: int | None = None) -> Iterator[tuple[dict, CheckState, tuple[Generation, ...]]]:
    """Each graded draft that has an answer: the start of its row, its case, and its samples."""
    run = read_run(path)
    for record in run.records[:limit]:
        row = record.observation(run.settings)
        state = checker.open(row.request, row.draft, RiskModel())
        if state.parsed.answers and (state := checker.score(state, split_pieces(state.parsed.reply))).answers:
            yield {"source": run.identity["model"], "id": record.example.id, "wrong": row.wrong}, state, row.samples


def answers(path: Path) -> Iterator[dict]:
    """The signals of each draft's answer after 0, 2 and 4 samples, and every pooling of its energies."""
    with entailment.stored_beside(path, default_nli()) as stored:
        checker = remembering(build_checker(policy=GhostGuard(check_every_turn=True)), stored)
        for row, state, samples in _cases(path, checker):
            span, trace = state.answers[0], state.draft.trace
            after = [replay(weigh_answers(state, GhostGuard.exhaustive(n)), samples).answers[0] for n in (2, 4)]
            yield row | {
                "signals": asdict(span.signals),
                "samples": [[one.drawn, one.posterior.answer_mass, one.posterior.clusters[0].count] for one in after],
                "energies": dict(
                    baselines.pooled_energies(trace, trace.covering(span.location.start, span.location.end))
                ),
                "levels": dict(baselines.pooled_energies(trace, slice(None))),
            }


def samples(path: Path) -> Iterator[dict]:
    checker = build_checker(policy=GhostGuard(check_every_turn=True))
    for row, state, drawn in _cases(path, checker, _DRAFTS_READ):
        compare = partial(checker.verifier.compare, state.request)
        signals = (
            replay(read_against_samples(state, state.answers[:1], _SAMPLES_READ, compare), drawn).answers[0].signals
        )
        yield row | {"signals": asdict(signals)}


def grounded(path: Path) -> Iterator[dict]:
    for row, state, _ in _cases(path, build_checker(policy=GhostGuard(check_every_turn=True))):
        yield row | {"terms": state.terms(next(claim for claim in state.claims if claim.answers))}


def evidence(data: Path) -> Iterator[dict]:
    """A row for each distinct piece of the held-out written sets, and of some of RAGTruth."""
    verifier = build_checker().verifier

    def rows(source: str, reply: Reply, only_wrong: bool = False) -> Iterator[dict]:
        request = replace(Request.build("?"), turn=reply.turn)
        pieces = [piece for piece in split_pieces(reply.text) if is_wrong(piece, reply) or not only_wrong]
        for piece, found in zip(pieces, verifier.verify(request, pieces), strict=True):
            yield {"source": source, "id": reply.source, "wrong": is_wrong(piece, reply), "terms": found.features}

    for path in sorted(EXAMPLES.glob("*.txt")):
        for sound, *faulty in read_written(path):
            if place(sound.source) < HELD_OUT and sound.turn.context:
                source = "languages" if path.name.startswith("languages") else "written"
                yield from rows(source, sound)
                # One fault a reply keeps the table quick to rebuild. The rarer kinds go first.
                for reply in sorted(
                    faulty, key=lambda r: (r.kind not in ("citation", "quotation", "code"), place(r.text))
                )[:1]:
                    yield from rows(source, reply, only_wrong=True)
    for reply in read_rows(data / "ragtruth.jsonl"):
        if _RAGTRUTH[0] <= place(reply.source) < _RAGTRUTH[1]:
            yield from rows("ragtruth", reply)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (answers, samples, grounded, evidence)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("inputs", type=Path, nargs="+")
    given = parser.parse_args()
    written = [json.dumps(row) for path in given.inputs for row in tables[given.table](path)]
    rounded = (json.dumps(json.loads(row, parse_float=lambda text: round(float(text), 3))) for row in written)
    (TABLES / f"{given.table}.jsonl").write_text("".join(f"{row}\n" for row in rounded), encoding="utf-8")
