"""Times the guard beside plain `generate` and a careful semantic-entropy baseline, interleaved on the same questions.

Ratios are given twice: against stock `model.generate`, and against `generate` on the guard's faster view of the same
weights. The second leaves out the speed-up that plain generation could have too.
"""

import argparse
import asyncio
import subprocess
import sys
import time
import timeit
from collections import defaultdict
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from glibguard import EnergyLogitsProcessor, GhostGuard, GuardedGenerator
from glibguard.checker import default_nli
from glibguard.evaluation import baselines, entailment
from glibguard.evaluation.files import load_examples
from glibguard.evaluation.recording import SENTENCE_INSTRUCTION
from glibguard.posterior import Cluster, Posterior
from glibguard.risk import RiskModel, Signals
from glibguard.view import inference_view

STOCK, VIEW = "plain generate", "plain generate, faster view"
SMALL_TALK = ["Good morning!", "Write two lines of verse about rain.", "Thanks, that was kind of you."]


def timed(call):
    # Each method pays for its own NLI passes.
    default_nli()._cache.clear()
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def compare(title, methods, inputs, base=(STOCK, VIEW)):
    """Run every method on each input in a rotating order, and print ratios of total time with 95% intervals."""
    names, seconds = list(methods), defaultdict(list)
    for i, item in enumerate(inputs):
        for name in names[i % len(names) :] + names[: i % len(names)]:
            seconds[name].append(timed(lambda name=name, item=item: methods[name](item)))
    picks = np.random.default_rng(0).integers(len(inputs), size=(2000, len(inputs)))
    print(f"\n{title}, n={len(inputs)}")
    for name in names:
        ours, cells = np.array(seconds[name]), []
        for other in base:
            theirs = np.array(seconds[other])
            low, high = np.percentile(ours[picks].sum(1) / theirs[picks].sum(1), [2.5, 97.5])
            worst = np.percentile(ours / theirs, 95)
            spread = f" ({low:.2f} to {high:.2f}), p95 {worst:.2f}x" if len(inputs) > 1 else ""
            cells.append(f"{ours.sum() / theirs.sum():5.2f}x{spread} of {other}")
        print(f"  {name:28} {ours.mean():7.3f} s  " + " | ".join(cells), flush=True)


class Bench:
    def __init__(self, name, questions, budget):
        self.guard = GuardedGenerator.from_pretrained(name)
        self.model, self.tokenizer = self.guard.backend.model, self.guard.backend.codec.tokenizer
        self.view, self.questions, self.budget = inference_view(self.model), questions, budget
        self.single = GuardedGenerator(self.guard.backend, policy=GhostGuard(max_samples=0))
        self.plain = {STOCK: self.generate_with(self.model), VIEW: self.generate_with(self.view)}
        self.guard.ask("Who wrote Emma?", context="Jane Austen wrote Emma.", max_new_tokens=4)
        self.model.generate(**self.encode(["Hello"]), max_new_tokens=2)

    def encode(self, questions):
        chats = [[{"role": "user", "content": question}] for question in questions]
        settings = {"padding": True, "return_tensors": "pt", "tokenizer_kwargs": {"padding_side": "left"}}
        return self.tokenizer.apply_chat_template(chats, add_generation_prompt=True, **settings).to(self.model.device)

    def generate_with(self, generator):
        return lambda question: generator.generate(**self.encode([question]), max_new_tokens=self.budget)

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
        compare("Factual questions", self.plain | methods, self.questions[:n])

    def baseline(self, n):
        methods = {"ask": self.ask_with(self.guard), "careful baseline": self.careful_baseline}
        compare("Against ten samples with NLI", methods, self.questions[: max(2, n // 4)], base=["ask"])

    def small_talk(self, n):
        compare("Nothing to check", self.plain | {"ask": self.ask_with(self.guard)}, SMALL_TALK)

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
        compare("Interfaces", methods, self.questions[: max(2, n // 4)], base=["ask"])

    def many(self, n):
        methods = {
            "ask_many": lambda batch: self.guard.ask_many(batch, max_new_tokens=self.budget),
            "a loop over ask": lambda batch: list(map(self.ask_with(self.guard), batch)),
        }
        batch = self.questions[: 4 * n]
        compare(f"{len(batch)} questions at once", methods, [batch], base=["ask_many"])

    def processor(self, n, tokens=32):
        def run(inputs, record):
            processor = EnergyLogitsProcessor(self.model)
            lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
            sequences = self.model.generate(**inputs, **lengths, logits_processor=[processor] * record)
            return processor.traces(sequences) if record else None

        methods = {STOCK: lambda inputs: run(inputs, False), "with the processor": lambda inputs: run(inputs, True)}
        for size in (1, 16):
            batches = [self.encode(self.questions[:size])] * 2
            compare(f"EnergyLogitsProcessor, batch {size}, {tokens} tokens", methods, batches, base=[STOCK])

    def length(self, n):
        for tokens in (100, 1000):
            lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
            methods = {
                VIEW: lambda question, lengths=lengths: self.view.generate(**self.encode([question]), **lengths),
                "ask": lambda question, lengths=lengths: self.guard.ask(question, **lengths),
            }
            compare(f"A reply of {tokens} tokens", methods, ["Tell me about the history of Rome."], base=[VIEW])

    def rag(self, n):
        lines = (f"Locker {i} on floor {i % 7} was last inspected in {1950 + i * 37 % 70}." for i in range(1000))
        passage = self.tokenizer.decode(self.tokenizer.encode(" ".join(lines), verbose=False)[:4000])
        prompt = f"{passage}\n\n{SENTENCE_INSTRUCTION} When was locker 41 last inspected?"
        sampling = GuardedGenerator(self.guard.backend, policy=replace(self.guard.policy, min_samples=3))
        compare("A 4,000-token prompt", self.plain | {"ask, with a wave": self.ask_with(sampling)}, [prompt])

    def overheads(self, n):
        clusters, signals = [Cluster("a", 2, served=True), Cluster("b", 1)], Signals(0.1, 0.5, 1.0)
        model, policy = RiskModel(), GhostGuard()

        def decide():
            risk = model.risk(signals, 3, Posterior.of(clusters, model.ghost(1.0)).answer_mass)
            return policy.next_wave(risk, 3), policy.action(risk)

        command = [Path(sys.executable).with_name("glibguard"), "--help"]
        helps = timeit.repeat(lambda: subprocess.run(command, check=True, capture_output=True), number=1, repeat=5)
        print(f"\nPosterior and policy: {np.median(timeit.repeat(decide, number=1000)):.3f} ms a decision")
        print(f"glibguard --help: {np.median(helps):.2f} s")


PARTS = ("policy", "baseline", "small_talk", "interfaces", "many", "processor", "length", "rag", "overheads")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="?", default="triviaqa", help="a question file or a data set's name")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("-n", type=int, default=16, help="questions for the main comparison; ask_many gets 4n")
    parser.add_argument("--max-new-tokens", type=int, default=32)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    given = parser.parse_args()
    examples = islice(load_examples(given.questions), max(16, 4 * given.n))
    bench = Bench(given.model, [f"{SENTENCE_INSTRUCTION} {e.question}" for e in examples], given.max_new_tokens)
    print(f"{given.model} on {bench.model.device}, {bench.model.dtype}, {torch.get_num_threads()} threads")
    for part in given.parts:
        getattr(bench, part)(given.n)
