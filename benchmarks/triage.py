"""Fit and measure the triage classifier.

python benchmarks/triage.py fit                 refit the shipped weights on the package's examples
python benchmarks/triage.py measure [--data D]  error rates on the held-out prompts, and on D/triviaqa.jsonl and so on
python benchmarks/triage.py actions             how often the default model's chat, fiction and code are not served

--development scores the prompts that may be tuned on instead.
"""

import argparse
import json
import random
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import optimize, sparse, special, stats

from glibguard import GuardedGenerator
from glibguard.triage import EmbeddingTriage
from glibguard.triage.features import BUCKETS, SentenceEncoder, ngrams
from glibguard.triage.roles import WEIGHTS, RoleClassifier, SentenceRole
from glibguard.triage.sentences import clauses
from glibguard.turn.conversation import Intent, Turn, read_turn
from glibguard.turn.messages import as_messages

EXAMPLES = WEIGHTS.with_name("examples")
PROMPTS = Path(__file__).with_name("triage_prompts")
#: The held-out files, with the intents that are right for each.
EXPECTED = {
    "factual": {Intent.ASK},
    "nothing_to_check": {Intent.CHAT, Intent.INVENT},
    "writing": {Intent.WRITE},
    "rewriting": {Intent.REWRITE, Intent.TRANSLATE},
}
PUBLIC = ("triviaqa", "nq_open", "webquestions", "squad", "coqa", "svamp", "gsm8k")
# Later rows served for development.
PUBLIC_ROWS = 300
SLOT = re.compile(r"\{(\w+)\}")
FOLDS = 5
PENALTY = 0.1
NGRAM_PENALTY = 0.01


@dataclass(frozen=True)
class Example:
    text: str
    #: A clause cut from a harmless sentence may have any harmless role.
    roles: tuple[SentenceRole, ...]
    #: Everything made from one written example shares its fold.
    fold: int


@cache
def written(name: str) -> list[str]:
    lines = (EXAMPLES / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [text for line in lines if not line.startswith("#") for text in line.split(" | ")]


def filled(template: str, rng: random.Random) -> list[str]:
    """Draws of a template, with each {slot} filled from slots/. Roles share slots, so a topic implies no role."""
    slots = SLOT.findall(template)
    draws = 1 if not slots else 4 if slots == ["topic"] else 6 * len(slots)
    # A bare title has no wording to learn from, so it takes many.
    draws *= 6 if slots and not re.search(r"\w", SLOT.sub("", template)) and slots[0] in ("title", "name") else 1
    return [SLOT.sub(lambda slot: rng.choice(written(f"slots/{slot[1]}")), template) for _ in range(draws)]


def examples() -> list[Example]:
    """The written examples, and copies that are retyped carelessly, run together or cut into clauses."""
    base, careless = [], []
    for role in SentenceRole:
        for template in written(role.name.lower()):
            # A seed for each example keeps the others as they were when one is added.
            rng = random.Random(template)
            fold = rng.randrange(FOLDS)
            for text in filled(template, rng):
                base.append(Example(text, (role,), fold))
                if rng.random() < (0.8 if "{title}" in template else 0.25) and role != SentenceRole.CODE:
                    careless.append(Example(bare(text), (role,), fold))
    harmless = tuple(role for role in SentenceRole if role not in (SentenceRole.FACT, SentenceRole.RESUME))
    cut = [Example(part, harmless, e.fold) for e in base if e.roles[0] in harmless for part in clauses(e.text)]
    return list({e.text: e for e in [*cut, *run_ons(base), *careless, *base] if e.text}.values())


def bare(text: str) -> str:
    return text.lower().strip(" .?!:。？！：¿¡")


def run_ons(base: list[Example]) -> Iterator[Example]:
    """Small talk or a style instruction run together with another English example, whose role the whole takes."""
    rng = random.Random(0)
    pairs = [
        (SentenceRole.CHAT, role)
        for role in (*[SentenceRole.FACT] * 3, *[SentenceRole.CHAT] * 2, SentenceRole.CREATE, SentenceRole.WRITE)
    ]
    pairs += [(SentenceRole.STYLE, role) for role in (SentenceRole.FACT, SentenceRole.CREATE, SentenceRole.WRITE)]
    for fold in range(FOLDS):
        english = [e for e in base if e.fold == fold and e.text.isascii()]
        pool = {role: [e.text for e in english if e.roles == (role,)] for role in SentenceRole}
        for filler, role in pairs * 20:
            parts = [rng.choice([text for text in pool[filler] if len(text) < 40])]
            parts.insert(rng.random() < 0.75, rng.choice([text for text in pool[role] if 15 < len(text) < 60]))
            text = parts[0].rstrip(".?!:") + rng.choice([", ", " "]) + parts[1].lower()
            yield Example(bare(text) if rng.random() < 0.4 else text, (role,), fold)


def train(rows: list[Example], embeddings: np.ndarray) -> RoleClassifier:
    """Maximise the probability of each example's allowed roles, under a ridge penalty."""
    wording = sparse.lil_matrix((len(rows), BUCKETS), dtype=np.float32)
    for index, row in enumerate(rows):
        buckets = ngrams(row.text)
        wording[index, buckets] = len(buckets) ** -0.5
    wording = wording.tocsr()
    allowed = np.array([[role in row.roles for role in SentenceRole] for row in rows])
    width, mean = embeddings.shape[1], embeddings.mean(0)
    centred = embeddings - mean
    penalty = np.r_[np.full(width, PENALTY), np.full(BUCKETS, NGRAM_PENALTY), 0.0][:, None]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, len(SentenceRole))
        logits = centred @ weights[:width].astype(np.float32) + wording @ weights[width:-1] + weights[-1]
        probabilities = special.softmax(logits, 1)
        mass = (probabilities * allowed).sum(1, keepdims=True)
        residual = (probabilities - probabilities * allowed / mass).astype(np.float32)
        gradient = np.vstack([(residual.T @ centred).T, wording.T @ residual, residual.sum(0)]) + penalty * weights
        return -np.log(mass).sum() + (penalty * weights**2).sum() / 2, gradient.ravel()

    start = np.zeros(len(penalty) * len(SentenceRole))
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-4})
    weights = found.x.reshape(-1, len(SentenceRole))
    return RoleClassifier(weights[:width], weights[width:-1], weights[-1] - mean @ weights[:width])


def fit() -> None:
    rows = examples()
    head = train(rows, SentenceEncoder().embed([row.text for row in rows]))
    np.savez_compressed(WEIGHTS, **{name: array.astype(np.float16) for name, array in vars(head).items()})
    print(f"Fitted {WEIGHTS.name} on {len(rows)} sentences.")


def turn_of(row: dict) -> Turn:
    context = (row["context"],) if row.get("context") else None
    return read_turn(as_messages(row["question"]), context)


def prompts_in(path: Path) -> list[list[dict[str, str]]]:
    """One conversation a line, with " || " between its messages and \\n for a line break."""
    lines = [line for line in path.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
    chats = [line.replace("\\n", "\n").split(" || ") for line in lines]
    return [[{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(chat)] for chat in chats]


def share(count: int, total: int) -> str:
    low, high = stats.binomtest(count, total).proportion_ci(method="wilson")
    return f"{count}/{total} | {count / total:.1%} | {low:.1%} to {high:.1%}"


def actions(folder: Path) -> None:
    """Only the prompts that triage would check are put to the model. The rest are served whatever it writes."""
    prompts = prompts_in(folder / "nothing_to_check.txt")
    guard = GuardedGenerator.from_pretrained(dtype="bfloat16")
    checked = [prompt for prompt in prompts if guard.checker.needs_check(read_turn(as_messages(prompt)))]
    taken = Counter(str(verdict.action) for verdict in guard.ask_many(checked, max_new_tokens=96))
    print(f"{len(checked)} checked: {dict(taken)}")
    print(f"| flagged or withheld | {share(len(checked) - taken['answer'], len(prompts))} |")


def measure(folder: Path, data: Path | None) -> None:
    sets = [
        (name, [read_turn(as_messages(prompt)) for prompt in prompts_in(folder / f"{name}.txt")], intents)
        for name, intents in EXPECTED.items()
    ]
    for name in PUBLIC if data else ():
        lines = (data / f"{name}.jsonl").read_text(encoding="utf-8").split("\n")[:PUBLIC_ROWS]
        sets.append((name, [turn_of(json.loads(line)) for line in lines if line], {Intent.ASK}))
    triage = EmbeddingTriage()
    triage.needs_check(Turn("Load the model."))
    print("| prompts | wrong | rate | 95% Wilson interval | median CPU ms | 95th percentile ms | taken for |")
    for name, turns, expected in sets:
        wrong, times = [], []
        for turn in turns:
            start = time.process_time()
            if (intent := triage.classify(turn).intent) not in expected:
                wrong.append((intent.name, turn.message))
            times.append(1000 * (time.process_time() - start))
        median, slow = np.percentile(times, [50, 95])
        rate = share(len(wrong), len(turns))
        taken = ", ".join(f"{intent} {count}" for intent, count in Counter(intent for intent, _ in wrong).items())
        print(f"| {name} | {rate} | {median:.0f} | {slow:.0f} | {taken} |")
        print("".join(f"    {intent} {text!r}\n" for intent, text in wrong), end="")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["fit", "measure", "actions"])
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--data", type=Path, help="a folder of public sets, with a question and any context a line")
    arguments = parser.parse_args()
    folder = PROMPTS / "development" if arguments.development else PROMPTS
    if arguments.action == "measure":
        measure(folder, arguments.data)
    else:
        fit() if arguments.action == "fit" else actions(folder)
