"""Right and wrong answers served, and seconds, for a small model, a large one and the two as a pair.

    python benchmarks/fallback.py a.jsonl b.jsonl --limit 100 --json rows.jsonl

Each question is put to each guard in a rotating order. A flagged or trimmed reply counts as served, and is graded as it
was served. Intervals are 95%, from resampling conversations. The last lines of each table ask whether the answer that
the small model's samples agree on could be served in place of a withheld draft.
"""

import argparse
import json
import os
from dataclasses import asdict, dataclass, replace

import numpy as np
from rich.progress import track
from timing import clear_caches

from glibguard import Action, GhostGuard, GlibGuardError, GuardedGenerator
from glibguard.evaluation.files import load_examples
from glibguard.evaluation.metrics import Estimate, Share, resample
from glibguard.evaluation.recording import SENTENCE_INSTRUCTION
from glibguard.grading.grader import Grader

TRIGGERS = {"abstain": ("abstain",), "flag": ("abstain", "flag")}


@dataclass(frozen=True)
class Result:
    action: str
    text: str
    right: bool
    seconds: float
    fell_back: bool
    #: The samples of the draft's answer, the share of them that gave its largest rival, and that rival.
    samples: int = 0
    rival_share: float = 0.0
    rival: str = ""
    rival_right: bool = False


def result_of(example, verdict):
    # A logged reply's mark says nothing of ours.
    example = replace(example, answer=None, correct=None, wrong_spans=None)
    right = verdict.action is not Action.ABSTAIN and bool(Grader().label(example, verdict.text))
    result = Result(verdict.action.value, verdict.text, right, verdict.usage.seconds, verdict.earlier is not None)
    clusters = next((span.posterior.clusters for span in verdict.spans if span.posterior and not span.aside), ())
    result = replace(result, samples=round(sum(cluster.count for cluster in clusters)))
    rivals = [cluster for cluster in clusters if not cluster.served and cluster.text.strip()]
    if not rivals or not result.samples:
        return result
    rival = max(rivals, key=lambda cluster: cluster.count)
    graded = bool(Grader().label(example, rival.text))
    return replace(result, rival_share=rival.count / result.samples, rival=rival.text, rival_right=graded)


def derived(small, large, trigger):
    """What the pair would do, from what each model did alone."""
    if small.action not in TRIGGERS[trigger]:
        return small
    return replace(large, seconds=small.seconds + large.seconds, fell_back=True)


def measure(guards, sets, ask, derive):
    """A row for each question that every guard could take."""
    for examples in sets.values():
        for guard in (guards["small"], guards["large"]):
            ask(guard, examples[0])
    names = list(guards)
    for source, examples in sets.items():
        for i, example in enumerate(track(examples, source)):
            results = {}
            try:
                for name in names[i % len(names) :] + names[: i % len(names)]:
                    clear_caches()
                    results[name] = result_of(example, ask(guards[name], example))
            except GlibGuardError as error:
                print(f"Left out {example.id} of {source}: {error}")
                continue
            for trigger in TRIGGERS if derive else ():
                results[f"pair on {trigger}, derived"] = derived(results["small"], results["large"], trigger)
            group = f"{source} {example.conversation or example.id}"
            yield {"source": source, "id": example.id, "group": group, "results": results}


def report(title, rows):
    weights, everything = resample([row["group"] for row in rows]), np.ones(len(rows), bool)

    def column(name, field):
        return np.array([getattr(row["results"][name], field) for row in rows])

    def share(hits, among=everything):
        found = Share.among(hits, among, weights)
        spread = f" = {e.value:.1%} ({e.low:.1%} to {e.high:.1%})" if (e := found.estimate) else ""
        return f"{found.count}/{found.total}{spread}"

    def ratio(top, bottom):
        above, below = weights @ top, weights @ bottom
        found = Estimate.of(above / np.where(below > 0, below, np.nan))
        return f"{found.value:.2f} ({found.low:.2f} to {found.high:.2f})" if found else "undefined"

    print(f"\n{title}, n={len(rows)}")
    for name in sorted(rows[0]["results"], key=lambda name: (name != "small", name)):
        action, right, seconds = (column(name, field) for field in ("action", "right", "seconds"))
        print(f"  {name}")
        print(f"    right served     {share(right)}; of the large model's, {ratio(right, column('large', 'right'))}")
        print(f"    wrong served     {share((action != 'abstain') & ~right)}")
        print(f"    wrong unflagged  {share((action == 'answer') & ~right)}")
        print(f"    fell back        {share(column(name, 'fell_back'))}")
        cost = ratio(seconds, column("large", "seconds"))
        print(f"    seconds a turn   {ratio(seconds, everything)}; of the large model's, {cost}")

    withheld, samples = column("small", "action") == "abstain", column("small", "samples")
    print(f"  withheld small drafts whose answer was sampled: {share(samples > 0, withheld)}")
    for fewest in (1, 3):
        agreed = withheld & (column("small", "rival_share") > 0.5) & (samples >= fewest)
        print(f"    a majority of {fewest} or more samples gave one rival: {share(agreed, withheld)}")
        print(f"      the rival is right: {share(column('small', 'rival_right'), agreed)}")
        print(f"      the large model serves a right answer there: {share(column('large', 'right'), agreed)}")


def main(given):
    graded = {source: [one for one in load_examples(source) if one.answers is not None] for source in given.sources}
    sets = {source: examples[given.skip :][: given.limit] for source, examples in graded.items()}
    if empty := [source for source, examples in sets.items() if not examples]:
        raise SystemExit(f"{empty[0]} has no questions with gold answers past row {given.skip}.")
    policy = GhostGuard(min_samples=given.min_samples)
    small, large = (GuardedGenerator.from_pretrained(name, policy=policy) for name in (given.small, given.large))
    guards = {"small": small, "large": large}
    for trigger in () if given.derive else given.on:
        guards[f"pair on {trigger}"] = GuardedGenerator(
            small.backend, policy=policy, fallback=large, fallback_on=trigger
        )

    def ask(guard, example):
        grounds = {"context": example.passages, "choices": example.choices}
        return guard.ask(example.messages(given.instruction), max_new_tokens=given.max_new_tokens, seed=0, **grounds)

    rows = []
    with open(given.json, "w", encoding="utf-8") as file:
        for row in measure(guards, sets, ask, given.derive):
            rows.append(row)
            print(json.dumps(row, default=asdict), file=file, flush=True)
    for source in dict.fromkeys(row["source"] for row in rows):
        report(source, [row for row in rows if row["source"] == source])
    if len(sets) > 1 and rows:
        report("Pooled", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+", help="question files with gold answers, or data set names")
    parser.add_argument("--small", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--large", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--on", nargs="+", choices=TRIGGERS, default=["abstain"], help="the pairs to run")
    parser.add_argument("--derive", action="store_true", help="run no pair, and work both out from the single models")
    parser.add_argument("--skip", type=int, default=0, help="rows to pass over in each source")
    parser.add_argument("--limit", type=int, help="rows to take from each source")
    parser.add_argument("--min-samples", type=int, default=0, help="also sample drafts that one pass settles")
    parser.add_argument("--instruction", default=SENTENCE_INSTRUCTION)
    parser.add_argument("--max-new-tokens", type=int, default=48)
    parser.add_argument("--json", default=os.devnull, help="write each question's results here as they come")
    main(parser.parse_args())
