"""Times the guard beside plain `generate`, a careful baseline and other libraries, interleaved on the same questions.

Ratios are given twice: against stock `model.generate`, and against `generate` on the guard's faster view of the same
weights. The second leaves out a speed-up that plain generation could have too. So does a third, in the main comparison,
where `generate` also uses prompt-lookup decoding.
"""

import argparse
import asyncio
import json
import multiprocessing
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import httpx
import numpy as np
import torch
import uvicorn
from timing import compare, timed
from transformers import AutoModelForCausalLM

from glibguard import EnergyLogitsProcessor, GhostGuard, GuardedGenerator
from glibguard.evaluation import baselines, entailment
from glibguard.evaluation.files import load_examples
from glibguard.evaluation.recording import SENTENCE_INSTRUCTION
from glibguard.models.onednn import inference_view
from glibguard.runtime.defaults import default_nli
from glibguard.server import create_app
from glibguard.server.app import warm_up

STOCK, VIEW = "plain generate", "plain generate, faster view"
LOOKUP = "the same, with prompt lookup"
BOTH = (STOCK, VIEW)
MANY, PEER_QUESTIONS, LONG = 64, 8, 64
PIPELINE = """import sys, transformers
transformers.pipeline("text-generation", sys.argv[1])([{"role": "user", "content": sys.argv[2]}], do_sample=False)"""
HERE = Path(__file__).parent
PEERS = {"uqlm": "UQLM", "polygraph": "LM-Polygraph"}
SMALL_TALK = [
    "Good morning!",
    "Write two lines of verse about rain.",
    "Thanks, that was kind of you.",
    "Think up some names for a bakery.",
    "Translate into French: the train is late.",
    "Write a Python function that reverses a string.",
]


def facts(count):
    return [f"Locker {i} on floor {i % 7} was last inspected in {1950 + i * 37 % 70}." for i in range(count)]


def rag_prompt(tokenizer):
    passage = tokenizer.decode(tokenizer.encode(" ".join(facts(1000)), verbose=False)[:4000])
    return f"Context:\n{passage}\n\nQuestion: {SENTENCE_INSTRUCTION} When was locker 41 last inspected?"


def resident(field):
    """This process's memory in GB, on Linux."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6


def peak_memory(name, budget, guarded):
    """Meant for a fresh process: its peak on the RAG prompt, less what loading the guard's small models took."""
    bench = Bench(name, [], budget)
    bench.plain[STOCK]("Hello")
    before = resident("VmRSS")
    if guarded:
        bench.warm_up()
    aside = resident("VmRSS") - before
    Path("/proc/self/clear_refs").write_text("5")
    (bench.ask_with(bench.sampling) if guarded else bench.plain[STOCK])(rag_prompt(bench.tokenizer))
    return resident("VmHWM") - aside


@contextmanager
def peer(library, name, budget):
    """A function that has another library score a question."""
    command = [
        HERE.parent / f".venv-{library.removesuffix('_long')}/bin/python",
        HERE / "peer.py",
        library,
        name,
        str(budget),
    ]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True) as worker,
    ):

        def reply():
            if not (line := worker.stdout.readline()):
                log.seek(0)
                raise SystemExit(f"{library} failed:\n{log.read()[-3000:]}")
            return line

        def score(question):
            print(json.dumps(question), file=worker.stdin, flush=True)
            return float(reply())

        reply()
        yield score


@contextmanager
def serving(guard):
    """A client of the guard's HTTP server, on loopback."""
    server = uvicorn.Server(uvicorn.Config(create_app(guard), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        try:
            url = f"http://127.0.0.1:{listening.getsockname()[1]}"
            with httpx.Client(base_url=url, timeout=None, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


class TimedProcessor(EnergyLogitsProcessor):
    """Keeps the time that it takes. That is only right on a CPU, which finishes each operation as it is called."""

    seconds = 0.0

    def __call__(self, input_ids, scores):
        started = time.perf_counter()
        scores = super().__call__(input_ids, scores)
        self.seconds += time.perf_counter() - started
        return scores


class Bench:
    def __init__(self, name, questions, budget):
        self.guard = GuardedGenerator.from_pretrained(name)
        self.model, self.tokenizer = self.guard.backend.model, self.guard.backend.codec.tokenizer
        self.view, self.questions, self.budget = inference_view(self.model), questions, budget
        self.single = GuardedGenerator(self.guard.backend, policy=GhostGuard(max_samples=0))
        self.plain = {STOCK: self.generate_with(self.model), VIEW: self.generate_with(self.view)}
        self.sampling = GuardedGenerator(self.guard.backend, policy=replace(self.guard.policy, min_samples=3))

    def warm_up(self):
        warm_up(self.guard)
        self.model.generate(**self.encode(["Hello"]), max_new_tokens=2)

    def encode(self, questions):
        chats = [[{"role": "user", "content": question}] for question in questions]
        settings = {"padding": True, "return_tensors": "pt", "tokenizer_kwargs": {"padding_side": "left"}}
        return self.tokenizer.apply_chat_template(chats, add_generation_prompt=True, **settings).to(self.model.device)

    def generate_with(self, generator, **options):
        return lambda question: generator.generate(**self.encode([question]), max_new_tokens=self.budget, **options)

    def ask_with(self, guard):
        return lambda question: guard.ask(question, max_new_tokens=self.budget)

    def careful_baseline(self, question):
        """A draft, ten samples in one batch, and semantic entropy with batched, deduplicated NLI."""
        inputs = self.encode([question])
        self.plain[STOCK](question)
        drawn = self.model.generate(
            **inputs, max_new_tokens=self.budget, do_sample=True, top_k=0, num_return_sequences=10
        )
        texts = self.tokenizer.batch_decode(drawn[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
        (clusters,) = entailment.cluster(default_nli().probabilities, [entailment.statements(question, texts)])
        return baselines.discrete_entropy(clusters)

    def policy(self, n):
        methods = {"ask, max_samples=0": self.ask_with(self.single), "ask": self.ask_with(self.guard)}
        plain = self.plain | {LOOKUP: self.generate_with(self.view, prompt_lookup_num_tokens=10)}
        compare("Factual questions", plain | methods, self.questions[:n], list(plain))

    def baseline(self, n):
        everything = GuardedGenerator(self.guard.backend, policy=GhostGuard.exhaustive())
        methods = {"ask, all ten samples": self.ask_with(everything), "careful baseline": self.careful_baseline}
        self.against(methods, max(2, n // 4))

    def peers(self, n):
        """One at a time, since each holds its own copy of the weights."""
        for library, label in PEERS.items():
            with peer(library, self.model.name_or_path, self.budget) as score:
                self.against({label: score}, PEER_QUESTIONS)

    def long_peer(self, n):
        """UQLM's long-form scorer, on explanations."""
        questions = (HERE / "questions/open.txt").read_text().splitlines()[:PEER_QUESTIONS]
        methods = {
            STOCK: lambda question: self.model.generate(**self.encode([question]), max_new_tokens=LONG),
            "ask": lambda question: self.guard.ask(question, max_new_tokens=LONG, whole_draft=True),
        }
        with peer("uqlm_long", self.model.name_or_path, LONG) as score:
            compare(f"Replies of {LONG} tokens", methods | {"UQLM, long form": score}, questions, base=list(methods))

    def wrapped(self, n):
        """`guard.generate`, on the guard's own model and on one that its user has loaded."""
        guards = {"loaded by the guard": self.guard}
        for dtype in ("float32", "bfloat16"):
            model = AutoModelForCausalLM.from_pretrained(self.model.name_or_path, dtype=dtype).to(self.model.device)
            guards[f"your own, in {dtype}"] = GuardedGenerator(model, self.tokenizer)
        for title, guard in guards.items():
            methods = {STOCK: self.generate_with(guard.backend.model), "guard.generate": self.generate_with(guard)}
            compare(f"A model that is {title}", methods, self.questions[:n], base=[STOCK])

    def cold(self, n):
        """Whole processes, with the weights in the system's file cache."""
        name, script = self.model.name_or_path, Path(sys.executable).with_name("glibguard")
        commands = {
            "transformers' pipeline": [sys.executable, "-c", PIPELINE],
            "glibguard ask": [script, "ask", "--model"],
        }
        methods = {
            label: lambda question, start=start: subprocess.run(
                [*start, name, question], check=True, capture_output=True
            )
            for label, start in commands.items()
        }
        compare("From a cold process", methods, self.questions[: max(2, n // 6)], base=list(methods)[:1])

    def against(self, methods, n):
        ours = {STOCK: self.plain[STOCK], "ask": self.ask_with(self.guard)}
        compare("Ten samples", ours | methods, self.questions[:n], base=list(ours))

    def small_talk(self, n):
        compare("Nothing to check", self.plain | {"ask": self.ask_with(self.guard)}, SMALL_TALK, BOTH)

    def interfaces(self, n):
        from langchain_glibguard import ChatGlibGuard
        from llama_index_glibguard import GlibGuardLLM

        guard, options = self.guard, {"max_new_tokens": self.budget}
        chat, llm = (
            ChatGlibGuard(guard=guard, max_tokens=self.budget),
            GlibGuardLLM(guard=guard, max_tokens=self.budget),
        )
        methods = {
            "ask": self.ask_with(guard),
            "generate": self.generate_with(guard),
            "aask": lambda question: asyncio.run(guard.aask(question, **options)),
            "stream": lambda question: list(guard.stream(question, **options)),
            "LangChain": chat.invoke,
            "LlamaIndex": llm.complete,
        }

        def post(question):
            body = {"messages": [{"role": "user", "content": question}], "max_tokens": self.budget}
            client.post("/v1/chat/completions", json=body).raise_for_status()

        with serving(guard) as client:
            compare("Interfaces", methods | {"HTTP": post}, self.questions[: max(2, n // 3)], base=["ask"])

    def many(self, n):
        methods = {
            "ask_many": lambda batch: self.guard.ask_many(batch, max_new_tokens=self.budget),
            "a loop over ask": lambda batch: list(map(self.ask_with(self.guard), batch)),
        }
        batch = self.questions[:MANY]
        compare(f"{len(batch)} questions at once", methods, [batch], base=["ask_many"])

    def processor(self, n):
        self.time_processor(1, self.budget, rounds=4)
        self.time_processor(16, self.budget, rounds=1)

    def processor_long(self, n):
        for size in (1, 16):
            self.time_processor(size, 1000, rounds=1)

    def time_processor(self, size, tokens, rounds):
        """Two runs differ by more than the processor costs, so its own time is measured inside each."""
        print(f"\nEnergyLogitsProcessor, batch {size}, {tokens} tokens")
        for start in range(0, rounds * size, size):
            processor, inputs = TimedProcessor(self.model), self.encode(self.questions[start : start + size])
            lengths, started = {"min_new_tokens": tokens, "max_new_tokens": tokens}, time.perf_counter()
            sequences = self.model.generate(**inputs, **lengths, logits_processor=[processor])
            plain = time.perf_counter() - started - processor.seconds
            during, after = processor.seconds / plain, timed(processor.traces, sequences) / plain
            print(f"  {1 + during:.3f}x of {plain:.1f} s, or {1 + during + after:.3f}x with the traces", flush=True)

    def length(self, n):
        for tokens in (100, 1000):
            lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
            methods = {
                VIEW: lambda question, lengths=lengths: self.view.generate(**self.encode([question]), **lengths),
                "ask": lambda question, lengths=lengths: self.guard.ask(question, **lengths),
            }
            compare(f"A reply of {tokens} tokens", methods, ["Tell me about the history of Rome."], base=[VIEW])

    def rag(self, n):
        methods = self.plain | {"ask, with a wave": self.ask_with(self.sampling)}
        compare("A 4,000-token prompt", methods, [rag_prompt(self.tokenizer)], BOTH)

    def memory(self, n):
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
            plain, guarded = (
                fresh.apply(peak_memory, (self.model.name_or_path, self.budget, g)) for g in (False, True)
            )
        print(f"\nPeak memory at 4,000 tokens: {plain:.2f} GB plain, {guarded:.2f} GB guarded, {guarded / plain:.2f}x")

    def help(self, n):
        command = [Path(sys.executable).with_name("glibguard"), "--help"]
        seconds = timeit.repeat(lambda: subprocess.run(command, check=True, capture_output=True), number=1, repeat=5)
        print(f"\nglibguard --help: {np.median(seconds):.2f} s")


PARTS = ("policy", "baseline", "peers", "small_talk", "interfaces", "many", "processor", "length", "rag", "memory")
PARTS += ("long_peer", "wrapped", "cold", "help", "processor_long")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="?", default="triviaqa", help="a question file or a data set's name")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("-n", type=int, default=36, help="questions for the main comparison; dearer ones get fewer")
    parser.add_argument("--skip", type=int, default=0, help="questions to pass over")
    parser.add_argument("--max-new-tokens", type=int, default=32)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:-1])
    given = parser.parse_args()
    examples = islice(load_examples(given.questions), given.skip, given.skip + max(MANY, given.n))
    bench = Bench(given.model, [f"{SENTENCE_INSTRUCTION} {e.question}" for e in examples], given.max_new_tokens)
    print(f"{given.model} on {bench.model.device}, {bench.model.dtype}, {torch.get_num_threads()} threads")
    bench.warm_up()
    for part in given.parts:
        getattr(bench, part)(given.n)
