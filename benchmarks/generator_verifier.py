"""Whether the generator, asked about each claim on its cached prompt, adds to the Verifier's classifiers.

python benchmarks/generator_verifier.py ragtruth.jsonl summedits.jsonl -n 40 --model HuggingFaceTB/SmolLM3-3B
"""

import argparse
import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from glibguard import GuardedGenerator, Verifier
from glibguard.engine.driver import Task, run
from glibguard.engine.sampling import Poll
from glibguard.evaluation import metrics
from glibguard.evaluation.files import load_examples
from glibguard.method.grounding import POLL_QUESTION
from glibguard.method.posterior import log_odds
from glibguard.method.risk import WEIGHTS
from glibguard.models.loading import DEFAULT_MODEL
from glibguard.text.statements import split_statements


def generator_doubts(backend, request):
    """The log-odds against each claim, and the CPU seconds that asking took once the prompt was read."""
    statements = split_statements(request.turn.question, request.answer)

    def program(_):
        started = time.process_time()
        replies = yield Poll(tuple(POLL_QUESTION.format(statement.text) for statement in statements))
        return [-log_odds(math.exp(reply.trace.logprob[0]), 7) for reply in replies], time.process_time() - started

    task = Task(replace(request, answer="OK"), program)
    run(backend, [task])
    return task.outcome


def main(paths, count, model, dtype):
    backend, verifier = GuardedGenerator.from_pretrained(model, dtype=dtype).backend, Verifier()
    for path in paths:
        rows, seconds = [], []
        for example in list(load_examples(path))[:count]:
            request = example.request(chat_template_kwargs={"enable_thinking": False})
            classifier = np.array([log_odds(claim.risk) for claim in verifier.check_request(request).claims])
            doubts, spent = generator_doubts(backend, request)
            if len(classifier) and len(doubts) == len(classifier):
                both = classifier + WEIGHTS["generator_doubt"] * np.array(doubts)
                rows.append((example.conversation, not example.correct, classifier.max(), max(doubts), both.max()))
                seconds.append(spent)
        groups, wrong, *scores = map(np.array, zip(*rows, strict=True))
        found = [metrics.auroc(score, wrong, metrics.resample(groups.tolist())) for score in scores]
        print(f"{path.name}, n={len(rows)}, {np.mean(seconds):.1f} CPU s a reply for the generator's branches")
        for name, values in zip(
            ("classifiers", "generator", "both", "gain"), (*found, found[2] - found[0]), strict=True
        ):
            estimate = metrics.Estimate.of(values)
            print(f"  {name}: {estimate.value:.2f} ({estimate.low:.2f} to {estimate.high:.2f})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("-n", type=int, default=40)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--dtype", default="bfloat16")
    given = parser.parse_args()
    main(given.files, given.n, given.model, given.dtype)
