"""Compare a server with the local back end, and time our own work on a request. See docs/deployment.md.

python benchmarks/remote.py record squad.jsonl runs/local.json
scripts/test-servers.sh vllm python benchmarks/remote.py record squad.jsonl runs/vllm.json
python benchmarks/remote.py compare squad.jsonl runs/local.json runs/vllm.json
python benchmarks/remote.py overhead squad.jsonl runs/local.json
"""

import argparse
import json
import multiprocessing
import os
import time
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from glibguard import GhostGuard, GuardedGenerator
from glibguard.backends.remote import RemoteBackend
from glibguard.calibration.fitting import Observation, calibrate
from glibguard.engine.driver import Task, run_each
from glibguard.evaluation.files import load_examples
from glibguard.evaluation.metrics import Estimate, auroc, resample
from glibguard.generation import Generation
from glibguard.judges import LexicalJudge
from glibguard.parts import build_checker
from glibguard.text.words import split_sentences

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS, PASSAGE_CHARACTERS, NEW_TOKENS = 100, 160, 20
# No triage and no judge model: they are the same behind every back end.
SINGLE_PASS = GhostGuard(max_samples=0, check_every_turn=True)


def questions(path):
    """The first questions whose answer is in a short sentence, with that sentence as their whole passage."""

    def shortened():
        for example in load_examples(path):
            passage = " ".join(example.context or ())
            sentences = (passage[start:end] for start, end in split_sentences(passage))
            holding = [sentence for sentence in sentences if example.answers and example.answers[0] in sentence]
            if len(holding) == 1 and len(holding[0]) <= PASSAGE_CHARACTERS:
                yield replace(example, context=(holding[0].strip(),))

    return list(islice(shortened(), QUESTIONS))


def request(example):
    return example.request(max_new_tokens=NEW_TOKENS)


def record(examples, target):
    """Drafts from the server that scripts/test-servers.sh started, or with none from transformers."""
    if url := os.environ.get("GLIBGUARD_TEST_SERVER"):
        backend = RemoteBackend(url, timeout=600, concurrency=32)
    else:
        from glibguard.backends.local.backend import LocalBackend

        backend = LocalBackend.from_pretrained(MODEL, device="cpu")

    def keep(draft):
        yield from ()
        return draft

    drafts = run_each(backend, examples, lambda example: Task(request(example), keep))
    if failed := [draft for draft in drafts if not isinstance(draft, Generation)]:
        raise failed[0]
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(json.dumps([draft.to_dict() for draft in drafts]))


def load(examples, path):
    drafts = map(Generation.from_dict, json.loads(path.read_bytes()))
    return [
        Observation.graded(example, request(example), draft, ())
        for example, draft in zip(examples, drafts, strict=True)
    ]


def interval(results, digits=3):
    estimate = Estimate.of(results)
    return f"{estimate.value:.{digits}f} ({estimate.low:.{digits}f} to {estimate.high:.{digits}f})"


def mean(values, digits=3):
    weights = resample(range(len(values)))
    return interval(weights @ values / weights.sum(1), digits)


def compare(examples, local_path, server_path):
    sides = local, server = load(examples, local_path), load(examples, server_path)
    pairs = [(a.draft.trace, b.draft.trace) for a, b in zip(local, server, strict=True)]
    same = [(a, b) for a, b in pairs if a.token_ids == b.token_ids]
    print(f"wrong: {[sum(row.wrong for row in side) for side in sides]} of {len(local)}")
    print(f"same tokens: {len(same)} drafts, {sum(len(a) for a, _ in same)} tokens")
    for name in same[0][1].signals:
        gaps = [np.abs(getattr(a, name) - getattr(b, name)) for a, b in same]
        middle, high, worst = np.nanpercentile(np.concatenate(gaps), [50, 99, 100])
        average = mean(np.array([np.nanmean(gap) for gap in gaps]), 4)
        print(f"{name} error: mean {average}, median {middle:.2g}, 99th percentile {high:.2g}, worst {worst:.2g}")

    # Each half of the questions is judged under scales that were fitted on the other half's local drafts.
    checker = build_checker(policy=SINGLE_PASS, judge=LexicalJudge())
    identity = {"signals": ",".join(local[0].draft.trace.signals)}
    fitted = [calibrate(checker, identity, [replace(row, wrong=None) for row in local[i::2]]) for i in (1, 0)]
    moved = [replace(checker, calibration=calibration) for calibration in fitted]
    weights = resample([example.id for example in examples])
    for title, halves in (("uncalibrated", [checker] * 2), ("calibrated locally", moved)):
        verdicts = [[halves[i % 2].replay(row.request, row.draft, ()) for i, row in enumerate(side)] for side in sides]
        ours, theirs = (
            auroc(np.array([1 if v.risk is None else v.risk for v in each]), np.array([r.wrong for r in side]), weights)
            for each, side in zip(verdicts, sides, strict=True)
        )
        changed = sum(a.action != b.action for a, b in zip(*verdicts, strict=True))
        low, high = binomtest(changed, len(local)).proportion_ci()
        print(f"{title}: AUROC local {interval(ours)}, server {interval(theirs)}, difference {interval(theirs - ours)}")
        actions = {str(a): sum(v.action == a for v in verdicts[0]) for a in sorted({v.action for v in verdicts[0]})}
        print(f"  actions changed: {changed} of {len(local)} ({low:.1%} to {high:.1%}); local actions: {actions}")


class Canned(BaseHTTPRequestHandler):
    """Answers at once with a recorded draft, in a reply of the shape and size that vLLM's would have."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def __init__(self, drafts, logits, *args):
        self.drafts, self.logits = drafts, logits
        super().__init__(*args)

    def do_GET(self):
        self.send({"data": [{"id": MODEL}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        trace = self.drafts.get(body["messages"][-1]["content"], next(iter(self.drafts.values()))).trace

        def entry(token, value):
            return {"token": token, "logprob": value, "bytes": list(token.encode())}

        entries = [
            {**entry(token, value), "top_logprobs": [entry(token, value - 5 * i) for i in range(body["top_logprobs"])]}
            for token, value in zip(trace.tokens, trace.logit if self.logits else trace.logprob, strict=True)
        ]
        one = {"logprobs": {"content": entries}, "finish_reason": "stop"}
        texts = ["".join(trace.tokens) + " " * i for i in range(body.get("n", 1))]
        self.send({"choices": [{**one, "message": {"content": text}} for text in texts]})

    def send(self, reply):
        data = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


def overhead(examples, local_path):
    """This process's CPU time for `ask`, against a canned server in another process."""
    drafts = {row.request.messages[-1]["content"]: row.draft for row in load(examples, local_path)}
    for logits in (False, True):
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(Canned, drafts, logits)) as server:
            process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
            process.start()
            backend = RemoteBackend(f"http://127.0.0.1:{server.server_port}")
            for samples in (0, 3):
                policy = GhostGuard.exhaustive(samples, check_every_turn=True)
                guard, times = GuardedGenerator(backend, policy=policy, judge=LexicalJudge()), []
                for example in [examples[-1], *examples]:
                    started = time.process_time()
                    guard.ask(example.question, context=example.context, max_new_tokens=NEW_TOKENS)
                    times.append(1000 * (time.process_time() - started))
                print(f"{backend.identity['signals']}, {samples} samples: {mean(np.array(times[1:]), 1)} ms")
            process.terminate()


if __name__ == "__main__":
    commands = {command.__name__: command for command in (record, compare, overhead)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("questions", type=Path)
    parser.add_argument("drafts", type=Path, nargs="+")
    arguments = parser.parse_args()
    commands[arguments.command](questions(arguments.questions), *arguments.drafts)
