"""Times each public entry point once on a usual input, and once on one ten times the size.

    python benchmarks/entry_points.py questions.jsonl

The file needs 200 labelled questions. A growth above 10 means that cost rises faster than the input.
"""

import argparse
import asyncio
import json
import tempfile
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from langchain_glibguard import ChatGlibGuard
from llama_index.core.llms import ChatMessage
from llama_index_glibguard import GlibGuardLLM
from PIL import Image
from speed import Bench, facts, serving
from timing import timed

from glibguard import GhostGuard, GuardedGenerator, Verifier
from glibguard.evaluation.files import load_examples
from glibguard.evaluation.logs import check_log
from glibguard.evaluation.page import to_html
from glibguard.evaluation.recording import RecordingSettings
from glibguard.evaluation.replay import evaluate
from glibguard.evaluation.runs import read_run, record_run

TOKENS = 12
VISION = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "When was locker 3 last inspected?"


def chat(turns):
    pairs = ([("user", f"And locker {i}?"), ("assistant", fact)] for i, fact in enumerate(facts(turns)))
    messages = [*(message for pair in pairs for message in pair), ("user", QUESTION)]
    return [{"role": role, "content": content} for role, content in messages]


def cases(bench, client, examples, folder):
    """Each entry point's name, its usual size, and a call that takes a size."""
    guard, short, reports = bench.guard, {"max_new_tokens": TOKENS}, {}
    questions, answers = [e.question for e in examples], [e.answers for e in examples]
    logged = [replace(e, answer=f"It is {e.answers[0]}.") for e in examples]
    langchain, llamaindex = (kind(guard=guard, max_tokens=TOKENS) for kind in (ChatGlibGuard, GlibGuardLLM))
    for rows in (1000, 10_000):
        lines = (json.dumps({"question": e.question, "answers": e.answers}) for e in islice(cycle(examples), rows))
        (folder / f"{rows}.jsonl").write_text("\n".join(lines))

    verifier, pipe = Verifier(), guard.pipeline(do_sample=False, **short)
    tiers = GuardedGenerator(guard.backend, policy=GhostGuard(abstain_above=0.0), fallback=guard)
    seeing = GuardedGenerator.from_pretrained(VISION, image_options={"do_image_splitting": False})

    def look(n):
        images = [{"type": "image", "image": Image.new("RGB", (640, 480), (20 * i, 0, 200))} for i in range(n)]
        seeing.ask([{"role": "user", "content": [*images, {"type": "text", "text": "What colour is this?"}]}], **short)

    def structured(n):
        fields = {f"locker_{i}": {"type": "boolean"} for i in range(n)}
        schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
        guard.ask(QUESTION, response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}})

    def reworded(n):
        return " ".join(fact.replace("was last inspected", "had its last check") for fact in facts(n))

    def respond(n):
        client.post("/v1/responses", json={"input": chat(n), "max_output_tokens": TOKENS}).raise_for_status()

    def complete(n):
        prompt = " ".join([*facts(n), QUESTION])
        client.post("/v1/completions", json={"prompt": prompt, "max_tokens": TOKENS}).raise_for_status()

    # The small models load, and their weights are packed, on first use.
    guard.ask(QUESTION, context=facts(2), **short)
    look(1)

    async def together(n):
        await asyncio.gather(*(guard.aask(question, **short) for question in questions[:n]))

    def post(n):
        client.post("/v1/chat/completions", json={"messages": chat(n), "max_tokens": TOKENS}).raise_for_status()

    def record(n):
        path = folder / f"{n}.run.jsonl"
        record_run(guard.backend, examples[:n], path, settings=RecordingSettings(**short), checker=guard.checker)

    return [
        ("Verifier, sentences", 4, lambda n: verifier.check(QUESTION, reworded(n), facts(40))),
        ("Verifier, passages", 100, lambda n: verifier.check(QUESTION, reworded(4), facts(n))),
        ("ask, images", 1, look),
        ("ask, fields of a schema", 2, structured),
        ("pipeline, questions", 1, lambda n: pipe([[{"role": "user", "content": q}] for q in questions[:n]])),
        ("ask_many with a fallback, questions", 4, lambda n: tiers.ask_many(questions[:n], **short)),
        ("/v1/responses, earlier turns", 4, respond),
        ("/v1/completions, sentences", 10, complete),
        ("ask, passages", 10, lambda n: guard.ask(QUESTION, context=facts(n), **short)),
        ("ask, earlier turns", 4, lambda n: guard.ask(chat(n), **short)),
        (
            "stream, tokens",
            32,
            lambda n: list(guard.stream(questions[0], min_new_tokens=n, max_new_tokens=n, whole_draft=True)),
        ),
        ("check, sentences", 4, lambda n: guard.check(QUESTION, " ".join(facts(n)), context=facts(10), **short)),
        ("generate, rows", 1, lambda n: guard.generate(**bench.encode(questions[:n]), **short)),
        ("ask_many, questions", 8, lambda n: guard.ask_many(questions[:n], **short)),
        ("aask, concurrent calls", 4, lambda n: asyncio.run(together(n))),
        (
            "check_many, rows",
            20,
            lambda n: list(guard.check_many([(e.question, e.answer) for e in logged[:n]], **short)),
        ),
        ("check_log, rows", 20, lambda n: check_log(guard, logged[:n], folder / f"{n}.checked.jsonl")),
        ("calibrate, questions", 20, lambda n: guard.calibrate(questions[:n], answers=answers[:n], **short)),
        ("LangChain, earlier turns", 4, lambda n: langchain.invoke(chat(n))),
        ("LlamaIndex, earlier turns", 4, lambda n: llamaindex.chat([ChatMessage(**message) for message in chat(n)])),
        ("HTTP, earlier turns", 4, post),
        ("load_examples, rows", 1000, lambda n: list(load_examples(folder / f"{n}.jsonl"))),
        ("record_run, questions", 8, record),
        ("evaluate, questions", 8, lambda n: reports.update({n: evaluate(read_run(folder / f"{n}.run.jsonl"))})),
        ("to_html, questions", 8, lambda n: to_html(reports[n])),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", help="a question file or a data set's name")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    given = parser.parse_args()
    loaded, rows = Bench(given.model, [], TOKENS), list(islice(load_examples(given.questions), 200))
    loaded.warm_up()
    with tempfile.TemporaryDirectory() as scratch, serving(loaded.guard) as http:
        print("| Entry point, and what grows | Size | Seconds | At ten times | Growth |\n|---|---|---|---|---|")
        for name, size, call in cases(loaded, http, rows, Path(scratch)):
            usual, large = timed(call, size), timed(call, 10 * size)
            print(f"| {name} | {size} | {usual:.2f} | {large:.2f} | {large / usual:.1f} |", flush=True)
