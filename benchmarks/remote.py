"""Compare a server with the local back end, and time the guard in front of one.

scripts/test-servers.sh llama.cpp python benchmarks/remote.py speed triviaqa.jsonl nq_open.jsonl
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
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice, product
from pathlib import Path

import numpy as np
import openai
from scipy.stats import binomtest
from timing import clear_caches

from glibguard import GhostGuard, GuardedGenerator
from glibguard.backends.driver import Task, draft_only, run_each
from glibguard.backends.remote import RemoteBackend
from glibguard.calibration.fitting import calibrate
from glibguard.calibration.observations import Observation
from glibguard.evaluation.files import load_examples
from glibguard.evaluation.metrics import Estimate, auroc, resample
from glibguard.judges import LexicalJudge
from glibguard.runtime.defaults import build_checker
from glibguard.server.app import warm_up
from glibguard.text.words import split_sentences
from glibguard.turn.generation import Generation
from glibguard.turn.request import DEFAULT_MAX_NEW_TOKENS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS, PASSAGE_CHARACTERS, NEW_TOKENS = 100, 160, 20
EXPLANATIONS, LONG_TOKENS = Path(__file__).parent / "questions" / "explanations.jsonl", 200
SETTLE_SECONDS, SETTLE_TRIES, STEP_SECONDS = 0.1, 50, 0.003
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

        backend = LocalBackend.from_pretrained(MODEL, device="cpu", dtype="float32")

    drafts = run_each(backend, examples, lambda example: Task(request(example), draft_only))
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
    """Answers with a recorded draft, in a reply of the shape and size that vLLM's would have.

    Its streams come a step at a time, which costs the client more than chunks that have piled up.
    """

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def __init__(self, drafts, logits, streams, *args):
        self.drafts, self.logits, self.streams = drafts, logits, streams
        super().__init__(*args)

    def do_GET(self):
        self.send([json.dumps({"data": [{"id": MODEL, "owned_by": "vllm"}]})])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        trace = self.drafts.get(body["messages"][-1]["content"], next(iter(self.drafts.values()))).trace
        numbers = trace.logit if self.logits else trace.logprob

        def entry(token, value):
            return {"token": token, "logprob": value, "bytes": list(token.encode())}

        def entries(index):
            # The probe wants its choices to differ.
            tokens = [" " * index + trace.tokens[0], *trace.tokens[1:]][: body["max_tokens"]]
            return [
                {**entry(token, value), "top_logprobs": [entry(token, value - 5 * i) for i in range(top)]}
                for token, value in zip(tokens, numbers, strict=False)
            ]

        def choice(index, key, tokens, finish):
            text = "".join(token["token"] for token in tokens)
            return {"index": index, key: {"content": text}, "logprobs": {"content": tokens}, "finish_reason": finish}

        top, usage = body["top_logprobs"], {"usage": {"prompt_tokens": 40}}
        written = [entries(index) for index in range(body.get("n", 1))]
        if not (body.get("stream") and self.streams):
            choices = [choice(i, "message", tokens, "stop") for i, tokens in enumerate(written)]
            return self.send([json.dumps({"choices": choices, **usage})])
        last = len(written[0]) - 1
        steps = [
            [{"choices": [choice(i, "delta", [token], "stop" if at == last else None)]} for i, token in enumerate(step)]
            for at, step in enumerate(zip(*written, strict=True))
        ]
        steps[-1].append({"choices": [], **usage})
        return self.send(["".join(f"data: {json.dumps(chunk)}\n\n" for chunk in step) for step in steps])

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def send(self, parts):
        self.send_response(200)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for part in parts:
            self.wfile.write(f"{len(part):x}\r\n{part}\r\n".encode())
            time.sleep(STEP_SECONDS)
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *args):
        pass


def overhead(examples, local_path):
    """This process's CPU time for `ask`, against a canned server in another process. No model of ours runs."""
    drafts = {row.question: each.draft for row, each in zip(examples, load(examples, local_path), strict=True)}
    for logits, streams in product((False, True), repeat=2):
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(Canned, drafts, logits, streams)) as server:
            process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
            process.start()
            backend = RemoteBackend(f"http://127.0.0.1:{server.server_port}")
            for samples in (0, 3):
                policy = GhostGuard.exhaustive(samples, check_every_turn=True)
                guard, times = GuardedGenerator(backend, policy=policy, judge=LexicalJudge()), []
                for example in [examples[-1], *examples]:
                    started = time.process_time()
                    guard.ask(example.question, max_new_tokens=NEW_TOKENS)
                    times.append(1000 * (time.process_time() - started))
                title = f"{'logits' if logits else 'log-probabilities'}, {'streamed' if streams else 'whole'}"
                print(f"{title}, {samples} samples: {mean(np.array(times[1:]), 1)} ms, n={len(examples)}")
            process.terminate()


def server_seconds():
    """The CPU time of the servers that scripts/test-servers.sh started, once they have gone idle."""

    def read():
        ticks = 0
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                fields = path.read_text().rpartition(")")[2].split()
                ticks += (int(fields[11]) + int(fields[12])) * (fields[2] in groups)
        return ticks / os.sysconf("SC_CLK_TCK")

    groups, now = os.environ["GLIBGUARD_TEST_SERVER_PIDS"].split(), 0
    for _ in range(SETTLE_TRIES):
        before, now = now, read()
        if now - before < SETTLE_SECONDS / 4:
            break
        time.sleep(SETTLE_SECONDS)
    return now


def costs(call, question):
    """Seconds on the clock, of the server's CPU and of ours."""
    clear_caches()
    server, own, started = server_seconds(), time.process_time(), time.perf_counter()
    call(question)
    wall, own = time.perf_counter() - started, time.process_time() - own
    return wall, server_seconds() - server, own


def print_ratios(title, spent):
    """`spent` holds `costs` by side and question."""
    weights = resample(range(n := spent.shape[1]))
    for name, (plain, ours) in zip(("time", "server's CPU"), spent.transpose(2, 0, 1), strict=False):
        ratio = interval(weights @ ours / (weights @ plain), 2)
        print(f"  {title}, {name}: {ratio} times plain, {ours.mean():.3f} s against {plain.mean():.3f} s, n={n}")


def speed(arguments):
    """`from_server` with default settings against a plain request, in turns. Neither reads the other's prompt cache."""
    url = os.environ["GLIBGUARD_TEST_SERVER"]
    guard, verdicts = GuardedGenerator.from_server(url, timeout=600), []
    client = openai.OpenAI(base_url=os.environ["GLIBGUARD_TEST_SERVER_TWIN"] or url, api_key="unused")
    model = client.models.list().data[0].id
    warm_up(guard)

    def plain(question, limit):
        messages, own_cache = [{"role": "user", "content": question}], {"cache_salt": "plain"}
        client.chat.completions.create(
            model=model, messages=messages, temperature=0, max_tokens=limit, extra_body=own_cache
        )

    def guarded(question, limit):
        verdicts.append(guard.ask(question, max_new_tokens=limit))

    def streamed(question, limit):
        verdicts.append(list(guard.stream(question, max_new_tokens=limit))[-1].verdict)

    files = [islice(load_examples(path), arguments.skip, None) for path in arguments.questions]
    short = [example.question for row in zip(*files, strict=False) for example in row][: arguments.n]
    long = [example.question for example in islice(load_examples(arguments.long_questions), arguments.long)]
    for title, asked, ours, limit in (
        ("Short questions, ask", short, guarded, arguments.max_new_tokens),
        ("Long replies, stream", long, streamed, LONG_TOKENS),
    ):
        if not asked:
            continue
        sides = [partial(plain, limit=limit), partial(ours, limit=limit)]
        for side in sides:
            side("Who wrote Middlemarch?")
        verdicts.clear()
        spent = np.zeros((2, len(asked), 3))
        for i, question in enumerate(asked):
            for side in (i % 2, 1 - i % 2):
                spent[side, i] = costs(sides[side], question)
        print(f"\n{title}: {model} on {os.environ['GLIBGUARD_TEST_SERVER_KIND']}, {limit} tokens, n={len(asked)}")
        print_ratios("all turns", spent)
        # A draft that is withheld is stopped early, which flatters the ratio.
        if 0 < sum(served := [verdict.action != "abstain" for verdict in verdicts]) < len(asked):
            print_ratios("served turns", spent[:, served])
        print(f"  our CPU, with triage and judge: {mean(1000 * spent[1, :, 2], 0)} ms")
        usage = np.mean([(v.usage.draft_tokens, v.usage.samples, v.usage.sample_tokens) for v in verdicts], 0)
        print("  a turn: {:.1f} draft tokens, {:.1f} samples, {:.1f} sample tokens".format(*usage))
        print(f"  actions: {dict(Counter(str(verdict.action) for verdict in verdicts))}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for command in (record, compare, overhead):
        recorded = commands.add_parser(command.__name__)
        recorded.add_argument("questions", type=Path)
        recorded.add_argument("drafts", type=Path, nargs="+")
        recorded.set_defaults(run=lambda given, command=command: command(questions(given.questions), *given.drafts))
    timed = commands.add_parser("speed")
    timed.add_argument("questions", type=Path, nargs="+", help="files of short questions, which take turns")
    timed.add_argument("-n", type=int, default=40, help="short questions")
    timed.add_argument("--skip", type=int, default=0, help="rows to pass over in each file")
    timed.add_argument("--max-new-tokens", type=int, default=DEFAULT_MAX_NEW_TOKENS, help="for short questions")
    timed.add_argument("--long", type=int, default=4, help="long replies")
    timed.add_argument("--long-questions", type=Path, default=EXPLANATIONS, help="the file that they are asked from")
    timed.set_defaults(run=speed)
    arguments = parser.parse_args()
    arguments.run(arguments)
