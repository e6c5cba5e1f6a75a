"""What checking every claim costs, beside the same decoder unguarded.

python benchmarks/claim_speed.py replies benchmarks/questions/open.txt -n 6
python benchmarks/claim_speed.py replies ragtruth.jsonl -n 3 --characters 6600    # with each row's passages
python benchmarks/claim_speed.py verifier ragtruth.jsonl -n 30
python benchmarks/claim_speed.py many benchmarks/questions/open.txt -n 32 --looped 8    # ask_many against a loop
python benchmarks/claim_speed.py clients squad.jsonl -n 48    # eight clients, with checks in the loop or on a worker
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from timing import clear_caches, compare, timed

from glibguard import GuardedGenerator, TextEvent, Verifier
from glibguard.backends.driver import Task, batches, draft_only, run
from glibguard.evaluation.files import load_examples
from glibguard.models.loading import DEFAULT_MODEL
from glibguard.models.onednn import inference_view
from glibguard.server.app import warm_up
from glibguard.turn.request import Request

TOKENS, CLIENTS = 200, 8


def generation(guard, turns):
    """Each turn is a question and its context. A draft is always written to its end, as a served one is."""
    shares = []

    view, tokenizer = inference_view(guard.backend.model), guard.backend.codec.tokenizer

    def request(turn):
        return Request.build(turn[0], context=turn[1], max_new_tokens=TOKENS)

    def plain(turn):
        run(guard.backend, [Task(request(turn), draft_only)])

    def lookup(turn):
        inputs = tokenizer.apply_chat_template(request(turn).messages, add_generation_prompt=True, return_tensors="pt")
        view.generate(**inputs.to(view.device), max_new_tokens=TOKENS, prompt_lookup_num_tokens=10)

    def streamed(turn):
        started, first = time.perf_counter(), None
        for event in guard.stream(turn[0], context=turn[1], max_new_tokens=TOKENS, whole_draft=True):
            first = first or (isinstance(event, TextEvent) and time.perf_counter() - started)
        verdict = event.verdict
        shares.append(first / (time.perf_counter() - started))
        print(f"  {verdict.action}, {verdict.usage.prompt_tokens} + {verdict.usage.draft_tokens} tokens", flush=True)

    bases = {"unguarded": plain, "generate with prompt lookup": lookup}
    compare("A streamed reply", bases | {"guarded": streamed}, turns, list(bases))
    print(f"  first text after {np.median(shares):.0%} of the time, from {min(shares):.0%} to {max(shares):.0%}")


def many(guard, questions, looped, tokens):
    """`ask_many` against a loop over `ask`, which is timed on some of the questions, half before and half after."""
    options = {"min_new_tokens": tokens, "max_new_tokens": tokens, "whole_draft": True}
    chosen, verdicts = [questions[i * len(questions) // looped] for i in range(looped)], []

    def loop(part):
        return [timed(lambda question: guard.ask(question, **options), question) for question in part]

    before = loop(chosen[::2])
    together = timed(lambda: verdicts.extend(guard.ask_many(questions, **options)))
    alone = np.array(before + loop(chosen[1::2]))
    gain = len(questions) / together
    low, high = np.percentile(np.random.default_rng(0).choice(alone, (2000, looped)).mean(1) * gain, [2.5, 97.5])
    written, samples = np.mean([(verdict.usage.draft_tokens, verdict.usage.samples) for verdict in verdicts], axis=0)
    print(f"ask_many: {together:.1f} s for {len(questions)} replies of {written:.0f} tokens and {samples:.1f} samples")
    print(f"a loop: {alone.mean():.2f} s a reply, n={looped}")
    print(f"  {alone.mean() * gain:.2f}x as fast ({low:.2f} to {high:.2f}, over the loop's questions)")


def clients(guard, turns, tokens):
    """Streams from passages, eight at once. Checks run in the decode loop, as on a CPU, or on a worker, as on a GPU."""

    def streamed(turn):
        list(guard.stream(turn[0], context=turn[1], max_new_tokens=tokens))

    def served(count, inline_devices, batch):
        with (
            patch("glibguard.backends.local.session.INLINE_DEVICES", inline_devices),
            ThreadPoolExecutor(count) as pool,
        ):
            list(pool.map(streamed, batch))

    methods = {
        "in the loop": partial(served, CLIENTS, ("cpu", "cuda")),
        "on a worker": partial(served, CLIENTS, ()),
        "one client at a time": partial(served, 1, ("cpu", "cuda")),
    }
    compare(f"Rounds of {CLIENTS} requests", methods, list(batches(turns, CLIENTS)), ["in the loop"])


def verification(examples):
    def seconds(question, answer, context):
        clear_caches()
        started = time.process_time()
        Verifier().check(question, answer, context)
        return time.process_time() - started

    rows = [(example.question, example.answer, list(example.context)) for example in examples]
    seconds(*rows[-1])
    spent = np.array([seconds(*row) for row in rows])
    low, high = np.percentile(np.random.default_rng(0).choice(spent, (2000, len(spent))).mean(1), [2.5, 97.5])
    print(f"Verifier: {spent.mean():.2f} CPU s a reply ({low:.2f} to {high:.2f}), n={len(rows)}")
    question, answer, own = rows[0]
    others = [passage for *_, context in rows[1:] for passage in context]
    for size in (10_000, 100_000, 1_000_000):
        context, left = list(own), size
        while left > 0:
            context.append(others[len(context) % len(others)])
            left -= len(context[-1])
        print(f"  one reply among {size:,} more characters: {seconds(question, answer, context):.2f} CPU s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["replies", "verifier", "many", "clients"])
    parser.add_argument("file", type=Path)
    parser.add_argument("-n", type=int, default=6)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--dtype")
    parser.add_argument("--looped", type=int, default=8, help="for many: how many questions the loop is timed on")
    parser.add_argument("--tokens", type=int, default=TOKENS, help="for many and clients: the length of each reply")
    parser.add_argument("--characters", type=int, help="take the distinct contexts that are nearest to this length")
    given = parser.parse_args()
    chosen = list(load_examples(given.file))
    if given.characters:
        chosen = {example.context: example for example in chosen}.values()
        chosen = sorted(chosen, key=lambda example: abs(len("".join(example.context)) - given.characters))
    chosen = chosen[: given.n]
    if given.part == "verifier":
        verification(chosen)
    else:
        guarded = GuardedGenerator.from_pretrained(given.model, dtype=given.dtype)
        warm_up(guarded)
        turns = [(example.question, example.passages) for example in chosen]
        if given.part == "clients":
            clients(guarded, turns, given.tokens)
        elif given.part == "many":
            many(guarded, [example.question for example in chosen], min(given.looped, len(chosen)), given.tokens)
        else:
            generation(guarded, turns)
