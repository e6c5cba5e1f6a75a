"""Prompts in unusual templates and tokenizers, and the conversation that `generate` reads back from their ids."""

import copy
import json
from pathlib import Path

import pytest
from models import tiny
from scripted import FixedTriage
from transformers import MistralCommonBackend

from glibguard import GhostGuard, GuardedGenerator
from glibguard.backends.local.tokens import Codec
from glibguard.judges import LexicalJudge
from glibguard.turn.request import Decoding

SAID = [("system", "Be brief."), ("user", "Who wrote Emma?"), ("assistant", "Jane Austen."), ("user", "Is 2 < 3?")]
MESSAGES = [{"role": role, "content": content} for role, content in SAID]
TEMPLATES = {
    "opens reasoning": (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ '<think></think>' if m.role == 'assistant' }}"
        "{{ m.content }}<|im_end|>\n{% endfor %}"
        "<|im_start|>assistant\n<think>{{ '\n\n</think>' if enable_thinking is false }}"
    ),
    "channels": (
        "{% for m in messages %}<|im_start|>{{ m.role }}{{ '<repo_name>final' if m.role == 'assistant' }}<filename>"
        "{{ m.content }}<|im_end|>{% endfor %}<|im_start|>assistant"
    ),
    "plain tags": "{% for m in messages %}<{{ m.role }}>{{ m.content }}</{{ m.role }}>\n{% endfor %}<assistant><think>",
    "only parts": (
        "{% for m in messages %}{{ m.role | capitalize }}: {% for part in m.content %}"
        "{{ part.text if part.type == 'text' }}{% endfor %}<|im_end|>\n{% endfor %}Assistant:"
    ),
}


def read_back(codec, ids):
    return [(message["role"], message["content"]) for message in codec.messages(ids) if message["content"]]


@pytest.fixture(scope="module")
def templated(tokenizer):
    return copy.deepcopy(tokenizer)


@pytest.mark.parametrize("arguments", [{}, {"enable_thinking": False}])
@pytest.mark.parametrize("name", TEMPLATES)
def test_no_markup_is_read_into_a_turn(name, arguments, templated):
    templated.chat_template = TEMPLATES[name]
    codec = Codec(templated)
    for said in (slice(None), slice(1, 2)):
        assert read_back(codec, codec.prompt(MESSAGES[said], Decoding(chat_template_kwargs=arguments))) == SAID[said]


def test_a_tools_result_is_not_read_as_the_question(tokenizer):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
    messages = [
        {"role": "user", "content": "Is it cold in Oslo?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "It is 4 C.", "tool_call_id": "1"},
    ]
    codec = Codec(tokenizer)
    found = [turn for turn in read_back(codec, codec.prompt(messages, Decoding())) if turn[0] in ("user", "tool")]
    assert found == [("user", "Is it cold in Oslo?"), ("tool", "It is 4 C.")]


def test_a_mistral_common_tokenizer(tmp_path):
    library = Path(pytest.importorskip("mistral_common").__file__).parent
    # The start of a real vocabulary is a vocabulary too, and is quick to convert.
    tekken = json.loads((library / "data" / "tekken_240718.json").read_text(encoding="utf-8"))
    tekken["vocab"] = tekken["vocab"][:2000]
    tekken["config"] |= {"num_vocab_tokens": 2000, "default_vocab_size": 3000}
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    tokenizer = MistralCommonBackend(tmp_path / "tekken.json")
    policy = GhostGuard.exhaustive(2, abstain_above=None)
    guard = GuardedGenerator(
        tiny("mistral", vocab_size=3000), tokenizer, policy=policy, judge=LexicalJudge(), triage=FixedTriage()
    )

    codec, spelled = guard.backend.codec, [{"role": "user", "content": "Is [INST] a token in Dvořák's name?"}]
    for messages in (MESSAGES, MESSAGES[1:]):
        assert codec.prompt(messages, Decoding()) == tokenizer.apply_chat_template(messages)["input_ids"]
    controls = [token for token in codec.prompt(spelled, Decoding()) if token < 1000]
    assert controls == [token for token in tokenizer.apply_chat_template(spelled)["input_ids"] if token < 1000]

    inputs = tokenizer.apply_chat_template(MESSAGES[1:], return_tensors="pt")
    assert read_back(codec, inputs["input_ids"][0].tolist()) == SAID[1:]
    (generated,) = guard.generate(**inputs, max_new_tokens=4, return_dict_in_generate=True).verdicts
    assert guard.ask(MESSAGES[1:], max_new_tokens=4).trace.token_ids == generated.trace.token_ids
