"""Fit and measure the triage classifier.

python benchmarks/triage.py fit                 refit the shipped weights on the package's examples
python benchmarks/triage.py measure [--data D]  error rates on the held-out prompts, and on D/triviaqa.jsonl and so on
"""

import argparse
import json
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import optimize, sparse, special, stats

from glibguard.conversation import Turn, as_messages, read_turn
from glibguard.triage import EmbeddingTriage
from glibguard.triage.features import BUCKETS, Encoder, ngrams
from glibguard.triage.roles import WEIGHTS, Head, Role
from glibguard.triage.sentences import clauses

EXAMPLES = WEIGHTS.with_name("examples")
PROMPTS = Path(__file__).with_name("triage_prompts")
PUBLIC = ("triviaqa", "nq_open", "webquestions", "squad", "coqa", "svamp", "gsm8k")
# Later rows served for development.
PUBLIC_ROWS = 300
FOLDS = 5
PENALTY = 0.03
NGRAM_PENALTY = 0.06


@dataclass(frozen=True)
class Example:
    text: str
    #: A clause cut from a harmless sentence may have any role but FACT.
    roles: tuple[Role, ...]
    #: Everything made from one written example shares its fold.
    fold: int


def written(name: str) -> list[str]:
    lines = (EXAMPLES / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [text for line in lines if not line.startswith("#") for text in line.split(" | ")]


def examples() -> list[Example]:
    """The written examples, with their topics filled in, retyped carelessly, run together and cut into clauses."""
    rng, topics = random.Random(0), written("topics")
    base = []
    for role in Role:
        for template in written(role.name.lower()):
            fold = rng.randrange(FOLDS)
            for _ in range(4 if "{}" in template else 1):
                base.append(
                    Example(template.format(*rng.sample(topics, 2)) if "{}" in template else template, (role,), fold)
                )
    careless = [Example(bare(e.text), e.roles, e.fold) for e in base if rng.random() < 0.6]
    harmless = tuple(role for role in Role if role != Role.FACT)
    cut = [Example(part, harmless, e.fold) for e in base if e.roles != (Role.FACT,) for part in clauses(e.text)]
    return list({e.text: e for e in [*cut, *run_ons(base, rng), *careless, *base] if e.text}.values())


def bare(text: str) -> str:
    return text.lower().strip(" .?!:。？！：¿¡")


def run_ons(base: list[Example], rng: random.Random) -> Iterator[Example]:
    """Two English examples as one sentence, which has the weightier role of the two."""
    fact, chat, create, edit, style = Role.FACT, Role.CHAT, Role.CREATE, Role.EDIT, Role.STYLE
    pairs = [(chat, fact), (fact, chat), (create, fact), (fact, create), (style, fact), (fact, style)]
    pairs += [(chat, chat), (chat, chat), (chat, create), (create, chat), (create, style), (chat, edit)]
    for fold in range(FOLDS):
        pool = {r: [e.text for e in base if e.roles == (r,) and e.fold == fold and e.text.isascii()] for r in Role}
        pool[fact] = [text for text in pool[fact] if len(text.split()) >= 4]
        for first, second in pairs * 20:
            joint = rng.choice([", ", " ", ", "] if chat in (first, second) else [", ", " and ", ", then "])
            text = rng.choice(pool[first]).rstrip(".?!:") + joint + rng.choice(pool[second]).lower()
            role = next(role for role in (fact, edit, create, chat) if role in (first, second))
            yield Example(bare(text) if rng.random() < 0.4 else text, (role,), fold)


def embed(texts: list[str]) -> np.ndarray:
    encoder, order = Encoder(), np.argsort([len(text) for text in texts])
    batches = [encoder.embed([texts[i] for i in order[start : start + 64]]) for start in range(0, len(texts), 64)]
    return np.concatenate(batches)[np.argsort(order)]


def train(rows: list[Example], embeddings: np.ndarray) -> Head:
    """Maximise the probability of each example's allowed roles, under a ridge penalty."""
    wording = sparse.lil_matrix((len(rows), BUCKETS), dtype=np.float32)
    for index, row in enumerate(rows):
        buckets = ngrams(row.text)
        wording[index, buckets] = len(buckets) ** -0.5
    wording = wording.tocsr()
    allowed = np.array([[role in row.roles for role in Role] for row in rows])
    width, mean = embeddings.shape[1], embeddings.mean(0)
    centred = embeddings - mean
    penalty = np.r_[np.full(width, PENALTY), np.full(BUCKETS, NGRAM_PENALTY), 0.0][:, None]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, len(Role))
        logits = centred @ weights[:width].astype(np.float32) + wording @ weights[width:-1] + weights[-1]
        probabilities = special.softmax(logits, 1)
        mass = (probabilities * allowed).sum(1, keepdims=True)
        residual = (probabilities - probabilities * allowed / mass).astype(np.float32)
        gradient = np.vstack([(residual.T @ centred).T, wording.T @ residual, residual.sum(0)]) + penalty * weights
        return -np.log(mass).sum() + (penalty * weights**2).sum() / 2, gradient.ravel()

    start = np.zeros(len(penalty) * len(Role))
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-4})
    weights = found.x.reshape(-1, len(Role))
    return Head(weights[:width], weights[width:-1], weights[-1] - mean @ weights[:width])


def fit() -> None:
    rows = examples()
    head = train(rows, embed([row.text for row in rows]))
    np.savez_compressed(WEIGHTS, **{name: array.astype(np.float16) for name, array in vars(head).items()})
    print(f"Fitted {WEIGHTS.name} on {len(rows)} sentences.")


def turn_of(row: dict) -> Turn:
    context = (row["context"],) if row.get("context") else None
    return read_turn(as_messages(row["question"]), context)


def held_out(name: str) -> list[Turn]:
    """One prompt a line, with \\n for a line break."""
    lines = (PROMPTS / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [turn_of({"question": line.replace("\\n", "\n")}) for line in lines if not line.startswith("#")]


def measure(data: Path | None) -> None:
    sets = [("factual", held_out("factual"), True), ("nothing to check", held_out("nothing_to_check"), False)]
    for name in PUBLIC if data else ():
        lines = (data / f"{name}.jsonl").read_text(encoding="utf-8").split("\n")[:PUBLIC_ROWS]
        sets.append((name, [turn_of(json.loads(line)) for line in lines if line], True))
    triage = EmbeddingTriage()
    triage.needs_check(Turn("Load the model."))
    print("| prompts | wrong | rate | 95% Wilson interval | median ms | 95th percentile ms |")
    for name, turns, expected in sets:
        wrong, times = [], []
        for turn in turns:
            start = time.perf_counter()
            if triage.needs_check(turn) != expected:
                wrong.append(turn.message)
            times.append(1000 * (time.perf_counter() - start))
        low, high = stats.binomtest(len(wrong), len(turns)).proportion_ci(method="wilson")
        median, slow = np.percentile(times, [50, 95])
        rate = f"{len(wrong)}/{len(turns)} | {len(wrong) / len(turns):.1%} | {low:.1%} to {high:.1%}"
        print(f"| {name} | {rate} | {median:.0f} | {slow:.0f} |", *(f"    {text!r}" for text in wrong), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["fit", "measure"])
    parser.add_argument("--data", type=Path, help="a folder of public sets, with a question and any context a line")
    arguments = parser.parse_args()
    fit() if arguments.action == "fit" else measure(arguments.data)
