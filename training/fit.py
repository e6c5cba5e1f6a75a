"""Fit the shipped weights to the tables in features/, and report on rows that each fit has not seen.

python -m training.fit              writes glibguard/risk/weights.json
python -m training.fit --energies   also reports what each pooling of each energy would add
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from glibguard.calibration.weights import fit_weights
from glibguard.evaluation.metrics import Estimate, auroc, resample
from glibguard.policy import GhostGuard
from glibguard.risk import model as risk_model
from glibguard.risk.model import SCALED, RiskModel, Signals, SpanKind, Terms
from glibguard.verdict import Action
from training.labelled import place

HERE = Path(__file__).parent
WEIGHTS_FILE = Path(risk_model.__file__).with_name("weights.json")
#: Where each weight starts, and where it stays if no table bears on it.
PRIORS = RiskModel(json.loads((HERE / "priors.json").read_text(encoding="utf-8")))
#: What a right row and a wrong row count for. Every table holds more errors than a user's replies will, and the priors
#: for answers and facts were fitted on several times as many rows as their tables hold.
_SHARES = {
    "answers": (0.2, 0.175),
    "facts": (0.2, 0.1),
    "written": (1.0, 0.6),
    "languages": (1.0, 0.6),
    "ragtruth": (1.0, 1.0),
}
_POLICY = GhostGuard()

Labelled = tuple[Terms, bool, float]


def read_table(name: str) -> list[dict]:
    files = sorted((HERE / "features").glob(f"{name}.*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text(encoding="utf-8").splitlines()]


def signals_of(row: dict) -> Signals:
    return Signals(**row["signals"] | {"kind": SpanKind(row["signals"].get("kind", SpanKind.ANSWER))})


def stages(row: dict) -> list[Signals]:
    """A span's signals after one pass, and after each round of samples."""
    signals = signals_of(row)
    if "samples" not in row:
        return [replace(signals, samples=0, answer_mass=0.0), signals]
    return [signals, *(replace(signals, samples=count, answer_mass=mass) for count, mass, _ in row["samples"])]


def _at_each_stage(model: RiskModel, rows: Sequence[dict], table: str = "answers") -> list[Labelled]:
    shares = ((row, _SHARES[table][row["wrong"]] / len(stages(row))) for row in rows)
    return [(model.terms(signals), row["wrong"], share) for row, share in shares for signals in stages(row)]


def fit_answers(model: RiskModel, rows: Sequence[dict]) -> RiskModel:
    return fit_weights(model, _at_each_stage(model, rows))


def fit_facts(model: RiskModel, rows: Sequence[dict]) -> RiskModel:
    return fit_weights(model, _at_each_stage(model, rows, "facts"))


def fit_scaled(model: RiskModel, rows: Sequence[dict]) -> RiskModel:
    """The weights of the energies that count once `calibrate` has measured a model's own level and spread."""
    labelled = []
    for source in sorted({row["source"] for row in rows}):
        own = [row for row in rows if row["source"] == source]
        values = {name: [row["signals"][name] for row in own if name in row["signals"]] for name in SCALED}
        scales = {name: (float(np.median(found)), float(np.std(found))) for name, found in values.items()}
        labelled += _at_each_stage(replace(model, scales=scales), own)
    return fit_weights(model, labelled, only=SCALED)


def fit_evidence(model: RiskModel, rows: Sequence[dict]) -> RiskModel:
    return fit_weights(model, [(row["terms"], row["wrong"], _SHARES[row["source"]][row["wrong"]]) for row in rows])


def fit() -> dict[str, float]:
    """Every weight. Each step holds those that the steps before it have settled."""
    model = fit_scaled(fit_answers(PRIORS, read_table("answers")), read_table("answers"))
    model = fit_evidence(fit_facts(model, read_table("facts")), read_table("evidence"))
    grounded = [(row["terms"], row["wrong"], 1.0) for row in read_table("grounded")]
    model = fit_weights(model, grounded, only=["grounded_doubt"])
    # Whole samples are read where there are no log-probabilities, so they are fitted without any.
    blind = [(signals_of(row), row["wrong"]) for row in read_table("samples")]
    read = [(model.terms(Signals(confirmed=one.confirmed, denied=one.denied)), wrong, 1.0) for one, wrong in blind]
    model = fit_weights(model, read, only=["confirmed_bias", "denied"])
    return {name: round(model.weight(name), 2) for name in PRIORS.weights}


def decided(model: RiskModel, row: dict) -> tuple[float, int]:
    """The risk at which the default policy stops, and how many samples it has drawn by then."""
    if "terms" in row:
        return model.risk(row["terms"]), 0
    risks = [model.risk(model.terms(signals)) for signals in stages(row)]
    if not _POLICY.first_samples(risks[0]):
        return risks[0], 0
    if "samples" not in row:
        return risks[1], 3
    (first, _, agreeing), (second, _, _) = row["samples"]
    return (risks[2], second) if _POLICY.more_samples(first, agreeing / first, risks[1]) else (risks[1], first)


@dataclass(frozen=True)
class Outcome:
    """What the default policy does with some rows."""

    auroc: Estimate
    #: How many were answered, flagged and withheld.
    right: list[int]
    wrong: list[int]
    samples: float

    @classmethod
    def of(cls, rows: Sequence[dict], decisions: Sequence[tuple[float, int]]) -> Outcome:
        risks, samples = np.array(decisions).T
        wrong, actions = np.array([row["wrong"] for row in rows]), np.array([_POLICY.action(r) for r in risks])
        order = (Action.ANSWER, Action.FLAG, Action.ABSTAIN)
        counts = [[int((actions[wrong == side] == action).sum()) for action in order] for side in (False, True)]
        return cls(Estimate.of(auroc(risks, wrong, resample([row["id"] for row in rows]))), *counts, samples.mean())


def left_out(rows: Sequence[dict], fold: Callable[[dict], object], fitter) -> list[tuple[float, int]]:
    """Each row's decision, by weights that were fitted on the other folds."""
    models = {one: fitter(PRIORS, [row for row in rows if fold(row) != one]) for one in set(map(fold, rows))}
    return [decided(models[fold(row)], row) for row in rows]


def held_out() -> Iterator[tuple[str, Outcome]]:
    """Answers with their model's family left out of the fit, and the other tables in five folds."""
    for table, fitter in (("answers", fit_answers), ("facts", fit_facts), ("evidence", fit_evidence)):
        rows = read_table(table)
        fold = (lambda row: row["source"]) if table == "answers" else (lambda row: int(place(row["id"]) * 1000) % 5)
        groups: dict[str, list] = {}
        for row, decision in zip(rows, left_out(rows, fold, fitter), strict=True):
            groups.setdefault(f"{table}, {row['source']}", []).append((row, decision))
        yield from ((name, Outcome.of(*zip(*group, strict=True))) for name, group in groups.items())


def energy_gains() -> Iterator[tuple[str, Estimate, Estimate]]:
    """Each pooled energy's AUROC alone, and what it adds to one pass's on a family that is left out of the fit.

    It is measured against its model's own median and spread, and may count in either direction.
    """
    rows = read_table("answers")
    wrong, sources = np.array([row["wrong"] for row in rows]), np.array([row["source"] for row in rows])
    draws, families = resample([row["id"] for row in rows]), [sources == source for source in sorted(set(sources))]

    def mean_auroc(scores):
        return np.mean([auroc(scores[own], wrong[own], draws[:, own]) for own in families], axis=0)

    def one_pass(energy):
        # Two weights that are otherwise idle here carry the energy, one for each sign.
        terms = [
            PRIORS.terms(signals_of(row)) | {"spilled": e, "marginal": -e} for row, e in zip(rows, energy, strict=True)
        ]
        risks = np.zeros(len(rows))
        for own in families:
            model = fit_weights(PRIORS, [(terms[i], wrong[i], 1.0) for i in np.flatnonzero(~own)])
            risks[own] = [model.risk(terms[i]) for i in np.flatnonzero(own)]
        return mean_auroc(risks)

    without = one_pass(np.zeros(len(rows)))
    for name in rows[0]["energies"]:
        energy = np.array([row["energies"].get(name, np.nan) for row in rows])
        for own in families:
            energy[own] = np.nan_to_num((energy[own] - np.nanmedian(energy[own])) / np.nanstd(energy[own]))
        yield name, Estimate.of(mean_auroc(energy)), Estimate.of(one_pass(energy.clip(-3, 3)) - without)


def _shown(found: Estimate) -> str:
    return f"{found.value:.3f} ({found.low:.3f} to {found.high:.3f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--energies", action="store_true")
    given = parser.parse_args()
    WEIGHTS_FILE.write_text(json.dumps(fit(), indent=1) + "\n", encoding="utf-8")
    print("Held out. Counts are answered, flagged and withheld.")
    for name, one in held_out():
        print(f"{name}: AUROC {_shown(one.auroc)}, right {one.right}, wrong {one.wrong}, {one.samples:.1f} samples")
    for name, alone, gain in energy_gains() if given.energies else ():
        print(f"{name}: alone {_shown(alone)}, adds {_shown(gain)}")
