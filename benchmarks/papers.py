"""The papers' tables, from runs that `glibguard eval` recorded: every baseline, the token energies and the ablations.

python benchmarks/papers.py triviaqa.run.jsonl nq_open.run.jsonl [--baseline-nli CHECKPOINT] [--kle]

Higher scores are riskier. `clusters` gives each sample's cluster, and `energies` its mean negative log-probability.
"""

import argparse
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score

from glibguard.evaluation import baselines, entailment
from glibguard.evaluation.comparison import compare, labels
from glibguard.evaluation.replay import evaluate
from glibguard.evaluation.runs import read_run
from glibguard.evaluation.scoring import DISCRETE, Score, replayed
from glibguard.evaluation.tables import ReportTable, comparison_table
from glibguard.judges import DEFAULT_NLI, NLIJudge
from glibguard.risk.calibration import fit_tau
from glibguard.risk.posterior import ALPHA_BASE, GATE_TEMPERATURE, S_MAX, dirichlet_entropy, ghost_prior
from glibguard.runtime.defaults import build_checker

S_MAX_SWEEP = (1, 10, 50, 100, 500, 1000)
TEMPERATURE_SWEEP = (0.01, 0.1, 0.5, 1, 5)


def semantic_energy(clusters, mean_logits, served):
    """Minus the summed mean logits of the answers in cluster `served`, over the number of answers (Ma et al. 2025)."""
    return -sum(z for cluster, z in zip(clusters, mean_logits, strict=True) if cluster == served) / len(clusters)


def bayes_entropy(clusters, ghost=ALPHA_BASE):
    """The posterior mean entropy with a ghost cluster of this weight. With the default it is GLIB-SE's BayesSE."""
    return dirichlet_entropy([*(np.unique(clusters, return_counts=True)[1] + ALPHA_BASE), ghost])[0]


def glib_entropy(clusters, energies, tau, s_max=S_MAX, temperature=GATE_TEMPERATURE):
    """H_GLIB as published. Its stopping rule never fires at the paper's epsilon, so it reads every sample."""
    return bayes_entropy(clusters, ghost_prior(float(np.mean(energies)), tau, s_max, temperature))


def rouge_l(a, b):
    """The F-measure of the longest common subsequence of two lists of words."""
    row = [0] * (len(b) + 1)
    for word in a:
        above, row = row, [0]
        for j, other in enumerate(b):
            row.append(above[j] + 1 if word == other else max(above[j + 1], row[j]))
    return 1.0 if a == b else 2 * row[-1] / (len(a) + len(b))


def nearest_neighbour_entropy(texts):
    """SNNE at temperature 1, with ROUGE-L as the similarity (Nguyen et al. 2025)."""
    words = ["".join(c if c.isalnum() else " " for c in text.casefold()).split() for text in texts]
    similarities = np.eye(len(texts))
    for (i, a), (j, b) in combinations(enumerate(words), 2):
        similarities[i, j] = similarities[j, i] = rouge_l(a, b)
    return float(-logsumexp(similarities, axis=1).mean())


def sampling_scores(row, clusters, tau, count):
    """The baselines on the first `count` samples. The last of `clusters` is the draft's."""
    samples, first, served = row.samples[:count], clusters[:-1][:count], clusters[-1]
    scores = {
        DISCRETE: baselines.discrete_entropy(first),
        "BayesSE": bayes_entropy(first),
        "SNNE": nearest_neighbour_entropy([sample.reply for sample in samples]),
    }
    if energies := baselines.energies_of(samples):
        scores |= {"naive entropy": np.mean(energies), "GLIB-SE as published": glib_entropy(first, energies, tau)}
    logits = [one.trace.logit for one in (*samples, row.draft)]
    if all(z is not None and len(z) for z in logits):
        scores["Semantic Energy"] = semantic_energy([*first, served], [z.mean() for z in logits], served)
    return scores


def token_energies(checker, row):
    """Each energy under each pooling, over the span that answers the question and over the whole draft."""
    trace, spans = row.draft.trace, replayed(checker, row, checker.policy).spans
    answer = min(spans, key=lambda span: span.aside, default=None)
    span = trace.covering(answer.start, answer.end) if answer and trace.tokens else slice(None)
    places = {"span": span, "whole answer": slice(None)}
    return {
        f"{name}, {place}": Score(value)
        for place, tokens in places.items()
        for name, value in baselines.pooled_energies(trace, tokens)
    }


def tables(run, checker, nli, kle=False):
    """A run's questions with every method's score, and its tables. Rows without a label or samples are left out."""
    records = [record for record in run.records if record.samples and record.example.labelled]
    (result,) = evaluate(replace(run, records=records), checker=checker, nli=nli, kle=kle).sets
    if result.failures:
        raise SystemExit(f"Row {result.failures[0].id} of {run.name} failed: {result.failures[0].error}")
    rows = [record.observation(run.settings) for record in records]
    # The draft comes last, so that it changes no sample's cluster.
    statements = [
        entailment.statements(record.example.question, [one.reply for one in (*row.samples, row.draft)])
        for record, row in zip(records, rows, strict=True)
    ]
    with entailment.stored_beside(run.path, nli) as stored:
        clustered = list(zip(rows, entailment.cluster(stored.probabilities, statements), strict=True))
    energies = [baselines.energies_of(row.samples) for row in rows]
    tau = fit_tau([np.mean(one) for one in energies if one]) if any(energies) else None
    counts = range(1, run.samples + 1)
    by_count = [[sampling_scores(row, clusters, tau, count) for row, clusters in clustered] for count in counts]

    questions = []
    for question, row, scores in zip(result.questions, rows, by_count[-1], strict=True):
        sampled = {name: Score(float(value), len(row.samples)) for name, value in scores.items()}
        questions.append(replace(question, scores={**question.scores, **sampled, **token_energies(checker, row)}))
    agreeing = [q for q, (_, clusters) in zip(questions, clustered, strict=True) if len(set(clusters[:-1])) == 1]

    def auroc(scores):
        return f"{roc_auc_score(labels(questions), np.round(scores, 10)):.3f}"

    names = [name for name in by_count[-1][0] if all(name in scores for scores in by_count[-1])]
    curves = [[name, *(auroc([scores[name] for scores in one]) for one in by_count)] for name in names]
    found = [
        comparison_table(compare([questions])),
        replace(comparison_table(compare([agreeing])), title="Where all samples agree"),
        ReportTable("AUROC against samples", "", ("Method", *map(str, counts)), curves),
    ]
    if all(energies):
        given = [(clusters[:-1], one, tau) for (_, clusters), one in zip(clustered, energies, strict=True)]
        sweep = [
            [str(t), *(auroc([glib_entropy(*one, s_max, t) for one in given]) for s_max in S_MAX_SWEEP)]
            for t in TEMPERATURE_SWEEP
        ]
        headings = ("T", *(f"S_max {s_max}" for s_max in S_MAX_SWEEP))
        found.append(ReportTable("GLIB-SE's sensitivity", f"AUROC, with tau fitted at {tau:.3f}.", headings, sweep))
    return questions, found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--baseline-nli", default=DEFAULT_NLI, help="the checkpoint that clusters the samples")
    parser.add_argument("--kle", action="store_true")
    parser.add_argument("--limit", type=int, help="rows to take from each run")
    options = parser.parse_args()
    sets, guard, judge = [], build_checker(), NLIJudge(options.baseline_nli)
    for path in options.runs:
        scored, shown = tables(read_run(path, options.limit), guard, judge, options.kle)
        print(path, "", *shown, sep="\n")
        sets.append(scored)
    if len(sets) > 1:
        print("The mean of all runs", "", comparison_table(compare(sets)), sep="\n")
