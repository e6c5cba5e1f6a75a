"""Models as big ones are loaded and run: placed by accelerate, compiled, with LongRoPE, or made for images."""

import copy
import json
from functools import partial
from itertools import chain

import pytest
import torch
from models import SIZES, assert_matches, forced_logits, tiny, write
from scripted import FixedTriage
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, pipeline

from glibguard import GhostGuard, GuardedGenerator, InputError
from glibguard.backends.local import loading
from glibguard.backends.local.backend import LocalBackend
from glibguard.judges import LexicalJudge
from glibguard.turn.request import Request
from glibguard.turn.sampling import SampleRequest

FLAG = GhostGuard.exhaustive(2, abstain_above=None)
WITHHOLD = GhostGuard(abstain_above=0.0)
PARTS = {"judge": LexicalJudge(), "triage": FixedTriage()}
QUESTIONS = ["Why?", "Who wrote Middlemarch, then?", "Who wrote Emma, in which year, and for which London publisher?"]
CHATS = [[{"role": "user", "content": question}] for question in QUESTIONS]


def encode(tokenizer, chats=CHATS):
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")


def saved(model, tokenizer, folder):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def assert_writes_as(backend, logits_of, tokens=3, answer="George Eliot did, in 1871."):
    """Drafts, samples and a given answer, written in one batch, have the logits of separate passes."""
    requests = [Request.build(question, max_new_tokens=tokens) for question in QUESTIONS]
    requests.append(Request.for_answer(QUESTIONS[1], answer))
    for request, (draft, samples) in zip(requests, write(backend, requests, SampleRequest(0, 2, tokens)), strict=True):
        prompt = backend.codec.prompt(request.messages, request.decoding)
        for written in chain([draft], samples):
            assert_matches(written.trace, logits_of(prompt, written.trace.token_ids), last_spilled=False)


def assert_generates_as(guard, inputs, logits_of, tokens=3):
    output = guard.generate(**inputs, max_new_tokens=tokens, return_dict_in_generate=True)
    for ids, mask, verdict in zip(inputs["input_ids"], inputs["attention_mask"], output.verdicts, strict=True):
        logits = logits_of(ids[mask.bool()].tolist(), verdict.trace.token_ids)
        assert_matches(verdict.trace, logits)
        assert (list(verdict.trace.token_ids), verdict.usage.samples) == (logits[:-1].argmax(-1).tolist(), 2)


@pytest.mark.parametrize("family", ["llama", "sliding"])
def test_a_model_whose_embeddings_are_offloaded(family, tokenizer, tmp_path):
    reference = tiny(family)
    places = {"model.embed_tokens": "disk", "model.layers.0": "cpu", "model.layers.1": "disk", "lm_head": "disk"}
    guard = GuardedGenerator.from_pretrained(
        saved(reference, tokenizer, tmp_path),
        device_map={**places, "model.norm": "cpu", "model.rotary_emb": "cpu"},
        offload_folder=tmp_path / "offloaded",
        policy=FLAG,
        **PARTS,
    )
    model, passes = guard.backend.model, []
    assert model.device.type == "meta"
    model.lm_head.register_forward_hook(lambda head, *_: passes.append(head is model.lm_head))
    model.register_forward_pre_hook(
        lambda _, __, inputs: passes.append(torch.is_tensor(inputs.get("logits_to_keep"))), with_kwargs=True
    )
    assert_writes_as(guard.backend, partial(forced_logits, reference))
    # No pass ran on the user's own modules, and none had an index that accelerate would send to the first device.
    assert set(passes) == {False}
    assert_generates_as(guard, encode(tokenizer), partial(forced_logits, reference))
    assert guard.pipeline(max_new_tokens=2)(CHATS[0])[0]["generated_text"][-1]["role"] == "assistant"
    assert model.device.type == "meta"


def test_options_reach_the_config_the_tokenizer_and_the_model(tokenizer, tmp_path):
    saved(tiny(), tokenizer, tmp_path / "inner")
    load = partial(GuardedGenerator.from_pretrained, str(tmp_path), subfolder="inner", policy=FLAG, **PARTS)
    guard = load(attn_implementation="eager", dtype="bfloat16")
    model = guard.backend.model
    assert (model.config._attn_implementation, model.dtype, guard.policy) == ("eager", torch.bfloat16, FLAG)
    with pytest.raises(InputError, match="setting 'polcy'"):
        load(polcy=FLAG)
    with pytest.raises(InputError, match="device and device_map"):
        load(device="cpu", device_map="auto")


def test_weights_are_read_straight_onto_the_accelerator(tokenizer, tmp_path, monkeypatch):
    name, asked = saved(tiny(), tokenizer, tmp_path), []
    monkeypatch.setattr(loading, "best_device", lambda: "xpu")
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda _, **given: asked.append(given) or tiny())
    loading.load_generator(name, revision="main")
    assert asked == [{"device_map": torch.device("xpu"), "dtype": torch.bfloat16, "revision": "main"}]
    assert loading.default_dtype({"a": "cpu", "b": "disk"}) == torch.float32
    assert loading.default_dtype("auto") == torch.bfloat16


@pytest.mark.parametrize(
    ("stored", "is_fast", "loaded"),
    [("bfloat16", True, "bfloat16"), ("bfloat16", False, "float32"), ("float32", True, "float32")],
)
def test_a_cpu_keeps_bfloat16_only_where_it_is_fast(stored, is_fast, loaded, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "has_bfloat16", lambda _: is_fast)
    name = saved(tiny().to(getattr(torch, stored)), tokenizer, tmp_path)
    assert loading.load_generator(name, device="cpu")[0].dtype == getattr(torch, loaded)


def with_longrope(family, limit):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [2.0, 4.0, 8.0, 16.0]}
    rope |= {"original_max_position_embeddings": limit, "factor": 4.0}
    return tiny(family, rope_parameters=rope, original_max_position_embeddings=limit, max_position_embeddings=4 * limit)


def token_by_token(model, prompt, tokens):
    """Each step's logits from a pass over just the tokens before it, whose length picks the frequencies."""
    with torch.no_grad():
        rows = [torch.tensor([[*prompt, *tokens[:count]]]) for count in range(len(tokens) + 1)]
        return torch.cat([model(row, logits_to_keep=1).logits[0] for row in rows])


@pytest.mark.parametrize("family", ["phi3", "llama"])
def test_with_longrope_a_reply_does_not_depend_on_its_batch(family, tokenizer):
    inputs = encode(tokenizer)
    short, middle, long = inputs.attention_mask.sum(1).tolist()
    limit = middle + 2
    assert short + 5 <= limit < long
    model, logits_of = with_longrope(family, limit), partial(token_by_token, with_longrope(family, limit))
    rotary = model.model.rotary_emb
    frequencies, attributes = rotary.inv_freq.clone(), set(vars(rotary))

    guard = GuardedGenerator(model, tokenizer, policy=FLAG, **PARTS)
    assert_writes_as(guard.backend, logits_of, tokens=5, answer="No")
    assert torch.equal(rotary.inv_freq, frequencies)
    assert set(vars(rotary)) == attributes
    assert torch.equal(guard.generate(**inputs, max_new_tokens=5), model.generate(**inputs, max_new_tokens=5))


@pytest.mark.parametrize("way", ["wrapped", "forward", "in place", "layers"])
@pytest.mark.slow
def test_the_guards_own_passes_compile_nothing(way, tokenizer):
    model, graphs = tiny("sliding"), []
    options = {"backend": lambda graph, _: graphs.append(graph) or graph}
    if way == "wrapped":
        model = torch.compile(model, **options)
    elif way == "forward":
        model.forward = torch.compile(model.forward, **options)
    else:
        for module in [model] if way == "in place" else model.model.layers:
            module.compile(**options)
    assert_writes_as(LocalBackend(model, tokenizer), partial(forced_logits, tiny("sliding")))
    assert not graphs


def for_images(family, text, vision):
    text = {**text, "vocab_size": 49152, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    config = AutoConfig.for_model(family, text_config=text, vision_config=vision)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return AutoModelForImageTextToText.from_config(config).eval()


def test_an_image_text_to_text_model_loads_with_its_processors_template(tokenizer, tmp_path):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    reference = for_images("mistral3", {**SIZES, "head_dim": 8, "model_type": "mistral"}, vision)
    name = saved(reference, tokenizer, tmp_path)
    (tmp_path / "chat_template.jinja").unlink()
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": tokenizer.chat_template}))

    guard = GuardedGenerator.from_pretrained(name, policy=FLAG, **PARTS)
    assert (type(guard.backend.model), guard.backend.codec.template) == (type(reference), tokenizer.chat_template)
    assert_writes_as(guard.backend, partial(forced_logits, reference))
    assert_generates_as(guard, encode(tokenizer), partial(forced_logits, reference))


def test_generate_takes_the_token_types_that_a_processor_gives_plain_text(tokenizer):
    vision = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32}
    model = for_images("qwen3_5", tiny("qwen3_5_text", vocab_size=8).config.to_dict(), vision)
    guard, logits_of = (
        GuardedGenerator(model, tokenizer, policy=FLAG, **PARTS),
        partial(forced_logits, copy.deepcopy(model)),
    )
    assert_writes_as(guard.backend, logits_of)
    assert model.model.rope_deltas is None
    inputs = dict(encode(tokenizer))
    assert_generates_as(guard, {**inputs, "mm_token_type_ids": torch.zeros_like(inputs["input_ids"])}, logits_of)


def reply_of(result):
    return result[0]["generated_text"][-1]["content"]


def test_the_guards_pipeline_serves_or_withholds_and_changes_nothing(tokenizer):
    model, verdicts, tokenizer = tiny(), [], copy.deepcopy(tokenizer)
    tokenizer.padding_side = "right"
    options = {"max_new_tokens": 3, "do_sample": False}
    settings = model.generation_config.to_dict()
    served = GuardedGenerator(model, tokenizer, policy=FLAG, on_verdict=verdicts.append, **PARTS).pipeline(**options)
    replies = [reply_of(result) for result in served(CHATS, batch_size=2)]
    withheld = GuardedGenerator(model, tokenizer, policy=WITHHOLD, **PARTS).pipeline(**options)
    assert reply_of(withheld(CHATS[1], context="George Eliot wrote it.")) == WITHHOLD.abstention_message
    assert (tokenizer.padding_side, model.generation_config.to_dict()) == ("right", settings)

    plain = pipeline("text-generation", model=model, tokenizer=tokenizer, device="cpu", **options)
    assert replies == [reply_of(plain(chat)) for chat in CHATS] == [verdict.draft for verdict in verdicts]
    with pytest.raises(InputError, match="decoder-only"):
        GuardedGenerator(tiny("t5"), tokenizer, **PARTS).pipeline()


@pytest.mark.parametrize("way", ["bare", "wrapped", "adapter", "inside an adapter"])
def test_the_guards_generate_can_take_the_place_of_the_models(way, tokenizer):
    model = holder = tiny()
    if "adapter" in way:
        from peft import LoraConfig, get_peft_model

        model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)).eval()
        holder = model if way == "adapter" else holder
    inputs, verdicts = encode(tokenizer, CHATS[:1]), []
    expected = model.generate(**inputs, max_new_tokens=3)
    guard = GuardedGenerator(model, tokenizer, policy=FLAG, on_verdict=verdicts.append, **PARTS)
    holder.generate = (lambda *a, **k: guard.generate(*a, **k, seed=1)) if way == "wrapped" else guard.generate

    pipe = pipeline("text-generation", model=model, tokenizer=tokenizer, device="cpu")
    reply = reply_of(pipe(CHATS[0], max_new_tokens=3, do_sample=False))
    assert reply == tokenizer.decode(expected[0, -3:]) == guard.ask(QUESTIONS[0], max_new_tokens=3).draft
    assert [verdict.draft for verdict in verdicts] == [reply] * 2
