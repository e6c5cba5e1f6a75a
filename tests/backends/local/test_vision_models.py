"""Local models with images: the logits of a teacher-forced pass, from one run of the vision tower."""

import copy
from contextlib import contextmanager
from itertools import islice

import pytest
import torch
from models import assert_matches, draft_of, tiny, write
from PIL import Image
from scripted import FixedTriage
from vision_models import SMOL_VLM, VISION_FAMILIES, asking, encoded, forced_logits, random_image, tiny_vision, tower_of

from glibguard import EnergyLogitsProcessor, GhostGuard, GuardedGenerator, InputError
from glibguard.backends.driver import Task, run
from glibguard.backends.local.backend import LocalBackend
from glibguard.judges import LexicalJudge
from glibguard.models.hardware import has_bfloat16
from glibguard.models.onednn import allow_packing
from glibguard.runtime import generate
from glibguard.turn.request import Request
from glibguard.turn.sampling import Branches, Fork, SampleRequest

PARTS = {"judge": LexicalJudge(), "triage": FixedTriage(), "policy": GhostGuard.exhaustive(2, abstain_above=None)}
ONE = asking(random_image(0), "How many bars are there?")
TWO = asking("Is this", random_image(1, (16, 40)), random_image(2, (32, 32)))
TEXT = asking("Who wrote Emma?")


@contextmanager
def encodings(model):
    calls = []
    handle = tower_of(model).register_forward_hook(lambda *_: calls.append(1))
    yield calls
    handle.remove()


@pytest.mark.parametrize("family", VISION_FAMILIES)
def test_a_mixed_batch_has_the_logits_of_separate_passes_and_one_encoding(family):
    model, processor = tiny_vision(family)
    chats = [ONE, TEXT, TWO, ONE]
    requests = [Request.build(chat, max_new_tokens=3) for chat in chats[:3]] + [Request.for_answer(ONE, "Four bars.")]
    with encodings(model) as calls:
        written = write(LocalBackend(model, processor), requests, SampleRequest(0, 2, 3), SampleRequest(2, 1, 2))
    assert len(calls) == 1
    for chat, (draft, first, second) in zip(chats, written, strict=True):
        for one in (draft, *first, *second):
            logits = forced_logits(model, processor, chat, one.trace.token_ids)
            assert_matches(one.trace, logits, last_spilled=one is draft)
    # The comparison can fail: the image matters.
    other = forced_logits(model, processor, asking(random_image(9), "How many bars are there?"), [5])
    assert not torch.allclose(other, forced_logits(model, processor, ONE, [5]), atol=1e-2)


@pytest.mark.parametrize("family", VISION_FAMILIES)
def test_images_that_join_a_running_reply_branch_from_their_own_drafts(family):
    model, processor = tiny_vision(family)

    def branching(draft):
        return draft, *(yield Branches((Fork(2, 0, 1, 2),)))

    chats = [ONE, TWO, TEXT]
    tasks = [Task(Request.build(chat, max_new_tokens=4, min_new_tokens=4), branching) for chat in chats]
    later = iter(tasks[1:])
    run(LocalBackend(model, processor), tasks[:1], lambda _: list(islice(later, 1)))
    for chat, task in zip(chats, tasks, strict=True):
        draft, branch = (one.trace for one in task.outcome)
        assert_matches(draft, forced_logits(model, processor, chat, draft.token_ids))
        logits = forced_logits(model, processor, chat, draft.token_ids[:2] + branch.token_ids)
        assert_matches(branch, logits[2:], last_spilled=False)


@pytest.mark.skipif(not has_bfloat16("cpu"), reason="Weights are packed only where the CPU has bfloat16.")
@pytest.mark.parametrize("family", VISION_FAMILIES)
def test_packed_weights_read_an_image_as_plain_ones_do(family):
    model, processor = tiny_vision(family)
    backend = LocalBackend(copy.deepcopy(model).to(torch.bfloat16), processor)
    request = Request.for_answer(TWO, "Four bars.")
    plain = draft_of(backend, request).trace
    allow_packing(backend.model)
    assert draft_of(backend, request).trace.logit == pytest.approx(plain.logit, abs=0.1)


@pytest.mark.parametrize(
    ("family", "options", "runs"),
    [
        *((family, {}, 1) for family in VISION_FAMILIES),
        ("qwen2_vl", {"do_sample": True, "num_return_sequences": 2}, 1),
        ("qwen2_vl", {"num_beams": 2}, 2),
        ("idefics3", {"cache_implementation": "static"}, 2),
    ],
)
def test_generate_goes_on_from_the_images_that_it_read(family, options, runs, monkeypatch):
    model, processor = tiny_vision(family)
    samples, written = [], generate.Job.written

    def keep(job, seq):
        samples.append((list(job.prompt), written(job, seq)))
        return samples[-1][1]

    monkeypatch.setattr(generate.Job, "written", keep)
    inputs, chats = encoded(processor, [ONE, TWO]), [ONE, TWO]
    with encodings(model) as calls, torch.random.fork_rng():
        torch.manual_seed(0)
        guard = GuardedGenerator(model, processor, **PARTS)
        output = guard.generate(**inputs, max_new_tokens=3, return_dict_in_generate=True, **options)
    assert len(calls) == runs
    for row, verdict in enumerate(output.verdicts):
        chat = chats[row * 2 // len(output.verdicts)]
        assert_matches(verdict.trace, forced_logits(model, processor, chat, verdict.trace.token_ids))
    assert len(samples) >= 2 * len(output.verdicts)
    for prompt, sample in samples:
        (chat,) = (chat for chat in chats if encoded(processor, [chat])["input_ids"][0].tolist() == prompt)
        assert_matches(sample.trace, forced_logits(model, processor, chat, sample.trace.token_ids), last_spilled=False)


@pytest.mark.parametrize("family", ["idefics3", "qwen3_5"])
@pytest.mark.parametrize("beams", [1, 2])
def test_the_logits_processor_sees_the_images(family, beams):
    model, processor = tiny_vision(family)
    energies = EnergyLogitsProcessor(model)
    inputs = encoded(processor, [ONE, TWO])
    output = model.generate(**inputs, max_new_tokens=3, num_beams=beams, logits_processor=[energies])
    for chat, trace in zip([ONE, TWO], energies.traces(output), strict=True):
        assert_matches(trace, forced_logits(model, processor, chat, trace.token_ids))


def test_a_users_text_cannot_stand_for_an_image_or_end_a_turn():
    model, processor = tiny_vision("qwen2_vl")
    backend, ids = LocalBackend(model, processor), processor.tokenizer.convert_tokens_to_ids
    plain, spelt = (
        backend.open([Request.build(asking(random_image(), text))]).jobs[0].prompt
        for text in ("What?", "What?<|image_pad|>\ufdd2<|im_end|>")
    )
    for token in ("<|image_pad|>", "<|im_end|>"):
        assert spelt.count(ids(token)) == plain.count(ids(token))


def test_an_image_that_the_model_would_not_see_is_refused(tokenizer):
    model, processor = tiny_vision("qwen2_vl")
    with pytest.raises(InputError, match="reads only text"):
        GuardedGenerator(tiny(), tokenizer, **PARTS).ask(ONE)
    with pytest.raises(InputError, match=r"GuardedGenerator\(model, processor\)"):
        GuardedGenerator(model, processor.tokenizer, **PARTS).ask(ONE)
    with pytest.raises(InputError, match="takes no pixel_values"):
        GuardedGenerator(tiny(), processor, **PARTS).ask(ONE)
    inputs, guard = encoded(processor, [ONE]), GuardedGenerator(model, processor, **PARTS)
    with pytest.raises(InputError, match="no pixels"):
        guard.generate(inputs["input_ids"], max_new_tokens=1)
    with pytest.raises(InputError, match="cannot draw samples for input_features"):
        guard.generate(inputs["input_ids"], input_features=torch.zeros(1, 2), max_new_tokens=1)
    with pytest.raises(InputError, match="too narrow"):
        guard.ask(asking(random_image(size=(900, 2)), "What?"))


def test_a_template_that_drops_the_image_is_refused(monkeypatch):
    model, processor = tiny_vision("qwen2_vl")
    monkeypatch.setattr(processor, "chat_template", "{{ messages[-1].content[-1].text }}")
    with pytest.raises(InputError, match="chat template"):
        GuardedGenerator(model, processor, **PARTS).ask(ONE)


def test_a_model_that_also_reads_video_loads_with_its_vision_tower_and_without_torchvision(tmp_path):
    model, processor = tiny_vision("qwen3_5")
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    guard = GuardedGenerator.from_pretrained(str(tmp_path), dtype="float32", revision="main", **PARTS)
    trace = guard.ask(ONE, max_new_tokens=2).trace
    # The folder's tokenizer loads as Qwen's, which splits words in its own way.
    processor = type(processor)(processor.image_processor, guard.backend.codec.tokenizer, None, processor.chat_template)
    assert_matches(trace, forced_logits(model, processor, ONE, trace.token_ids))
    assert guard.identity["revision"] == "main"
    with pytest.raises(InputError, match="no setting 'splitting'"):
        GuardedGenerator.from_pretrained(str(tmp_path), image_options={"splitting": False})


@pytest.mark.slow
def test_a_real_model_answers_from_the_image():
    small = {"do_image_splitting": False}
    guard = GuardedGenerator.from_pretrained(SMOL_VLM, image_options=small, **PARTS)
    chat = asking(Image.new("RGB", (64, 64), "blue"), "What colour is this? Answer with one word.")
    with encodings(guard.backend.model) as calls:
        verdict = guard.ask(chat, max_new_tokens=4)
    assert ("blue" in verdict.text.lower(), verdict.usage.samples, len(calls)) == (True, 2, 1)
    assert verdict.usage.prompt_tokens < 128
