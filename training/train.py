"""Train the verifier's adapters, round by round as rounds.toml lists them. It goes on where it was stopped.

python -m training.train english --data DIR            # the rounds that the shipped adapter has not had
python -m training.train english --data DIR --afresh   # every round, from the base checkpoint
"""

import argparse
import math
import random
import time
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import softplus

from glibguard.models.hardware import best_device, has_bfloat16
from glibguard.verifiers.checkpoints import ENGLISH, MULTILINGUAL, Checkpoint
from glibguard.verifiers.embedding import Embedder
from glibguard.verifiers.encoder import CrossEncoder, tokenize
from glibguard.verifiers.pairs import Pairs
from glibguard.verifiers.retrieval import Index
from training import lora
from training.batches import Example, in_company, of_public, of_written
from training.labelled import EXAMPLES, HELD_OUT, place, read_rows, read_written

_GROUPS_A_STEP, _WARM_UP, _SAVE_EVERY = 8, 15, 20
#: The weights that ship are a moving average over about this many steps.
_AVERAGED = 60


def groups_of(plan: dict, data: Path, embed: Embedder) -> Iterator[list[Example]]:
    """A round's groups of examples, in a fixed random order."""
    rng, groups = random.Random(plan["seed"]), []
    index = lru_cache(1)(lambda sources: Index(sources, embed))
    for pattern, (low, high) in plan["written"].items():
        for path in sorted(EXAMPLES.glob(f"{pattern}.txt")):
            families = read_written(path)
            for family in in_company(families, rng) if plan.get("in_company") else families:
                turn = family[0].turn
                if place(family[0].source) >= HELD_OUT and low <= place(family[0].text) < high:
                    groups += of_written(family, Pairs(turn, index(turn.sources)), rng, embed)
    for name, (low, high) in plan.get("public", {}).items():
        sources = defaultdict(list)
        for reply in read_rows(data / f"{name}.jsonl"):
            if low <= place(reply.source) < high:
                sources[reply.source].append(reply)
        for replies in sources.values():
            groups += of_public(replies, rng, embed)
    rng.shuffle(groups)
    return groups


def loss_of(encoder: CrossEncoder, tokenizer, group: list[Example]) -> tuple[torch.Tensor, float]:
    """Cross-entropy on every known label and token, and a loss for ranking each wrong piece above its sound twin."""
    rows = [tokenize(tokenizer, example.first, example.second) for example in group]
    outputs, words = encoder(rows)
    loss, plain = outputs.new_zeros(()), 0.0
    for example, row, output, each in zip(group, rows, outputs, words, strict=True):
        labels = (example.wrong, example.contradicted, example.asserts_nothing, example.declines, example.wrong)
        for logit, label, weight in zip(output, labels, (1.0, 0.3, 0.5, 0.5, 0.3), strict=True):
            if label is not None:
                loss = loss + weight * cross_entropy(logit, logit.new_tensor(0.01 + 0.98 * label))
        plain += float(cross_entropy(output[0].detach(), output.new_tensor(float(example.wrong))))
        marked = [any(a < end and start < b for start, end in example.wrong_words) for a, b in row.offsets]
        if any(marked) or not example.wrong:
            is_wrong = torch.tensor([*marked, False], device=each.device)
            loss = (
                loss
                + 0.5 * softplus(each[~is_wrong]).mean()
                + 0.5 * softplus(-each[is_wrong]).sum() / max(1, sum(marked))
            )
        if example.wrong and not group[0].wrong:
            loss = loss + 0.5 * softplus(outputs[0, 0] - output[0])
    return loss, plain


def read_adapter(path: Path) -> tuple[dict[str, torch.Tensor], int]:
    """A shipped adapter's weights in the form that is trained, and how many rounds it has had."""
    with safe_open(path, "pt") as file:
        return lora.trainable({name: file.get_tensor(name) for name in file.offset_keys()}), int(
            file.metadata()["rounds"]
        )


def train(checkpoint: Checkpoint, data: Path, work: Path, afresh: bool) -> None:
    device = best_device()
    torch.manual_seed(0)
    base = checkpoint.base.model(
        "AutoModelForSequenceClassification", "bfloat16" if has_bfloat16(device) else "float32"
    )
    encoder, tokenizer = CrossEncoder(base), checkpoint.base.tokenizer()
    trained = lora.adapt(encoder)
    encoder.to(device)
    optimizer = torch.optim.AdamW(trained.values(), betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    average = {name: tensor.detach().clone() for name, tensor in trained.items()}
    saved, done = work / f"{checkpoint.name}.pt", (0, 0)
    if saved.exists():
        state = torch.load(saved)
        encoder.load_state_dict(state["weights"], strict=False)
        optimizer.load_state_dict(state["optimizer"])
        average, done = state["average"], state["done"]
    elif not afresh:
        weights, rounds_had = read_adapter(checkpoint.adapter)
        encoder.load_state_dict(weights, strict=False)
        average, done = {name: tensor.to(device) for name, tensor in weights.items()}, (rounds_had, 0)

    rounds = tomllib.loads(Path(__file__).with_name("rounds.toml").read_text())[checkpoint.name]
    for number, plan in list(enumerate(rounds))[done[0] :]:
        groups = groups_of(plan, data, Embedder(checkpoint.embedder))
        steps, started, losses = math.ceil(len(groups) / _GROUPS_A_STEP), time.monotonic(), []
        print(f"Round {number + 1}: {sum(map(len, groups))} examples in {steps} steps", flush=True)
        for step in range(done[1] if number == done[0] else 0, steps):
            first, last = plan["rate"]
            steps_taken = max((int(moments["step"]) for moments in optimizer.state.values()), default=0)
            warm = min(1.0, (steps_taken + 1) / _WARM_UP)
            optimizer.param_groups[0]["lr"] = warm * (first + (last - first) * step / steps)
            for group in groups[step * _GROUPS_A_STEP :][:_GROUPS_A_STEP]:
                loss, plain = loss_of(encoder, tokenizer, group)
                (loss / (2 * _GROUPS_A_STEP)).backward()
                losses += [plain / len(group)] * len(group)
            torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            for name, tensor in trained.items():
                average[name].lerp_(tensor.detach(), 1 / min(_AVERAGED, math.inf if number else 1 + step / 4))
            if (step + 1) % _SAVE_EVERY == 0 or step + 1 == steps:
                reached = (number + 1, 0) if step + 1 == steps else (number, step + 1)
                state = {"weights": trained, "optimizer": optimizer.state_dict(), "average": average, "done": reached}
                torch.save(state, saved.with_suffix(".part"))
                saved.with_suffix(".part").replace(saved)
                pace = (time.monotonic() - started) / len(losses)
                print(f"step {step + 1}: loss {sum(losses) / len(losses):.3f}, {pace:.2f} s an example", flush=True)
                started, losses = time.monotonic(), []
    adapter = lora.shipped({name: tensor.cpu() for name, tensor in average.items()})
    save_file(adapter, checkpoint.adapter, {"rounds": str(len(rounds))})


if __name__ == "__main__":
    checkpoints = {checkpoint.name: checkpoint for checkpoint in (ENGLISH, MULTILINGUAL)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", choices=checkpoints)
    parser.add_argument("--data", type=Path, required=True, help="the folder with ragtruth.jsonl and training/")
    parser.add_argument("--work", type=Path, default=Path("runs/train"), help="where the state is kept")
    parser.add_argument("--afresh", action="store_true", help="with no state, start from the base checkpoint")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    train(checkpoints[given.checkpoint], given.data, given.work, given.afresh)
