"""`generate` returns tokens, in which there can be no gap."""

from ferry import ASKED, DRAFT, PASSAGES, TRIMMED
from models import tiny
from scripted import FixedTriage, Literal

from glibguard import GhostGuard, GuardedGenerator, Verifier
from glibguard.judges import LexicalJudge


def test_generate_abstains_where_ask_trims(tokenizer):
    script = [*tokenizer.encode(DRAFT), tokenizer.eos_token_id]

    def scripted(_, ids):
        reply = tokenizer.decode(ids).rpartition("assistant\n")[2]
        return [script[len(tokenizer.encode(reply))]]

    parts = {"judge": LexicalJudge(), "triage": FixedTriage(), "verifier": Verifier(Literal())}
    guard = GuardedGenerator(tiny("llama"), tokenizer, policy=GhostGuard(max_samples=0), **parts)
    options = {"context": PASSAGES, "prefix_allowed_tokens_fn": scripted, "eos_token_id": script[-1]}
    assert guard.ask(ASKED, **options).text == TRIMMED

    chat = [{"role": "user", "content": ASKED}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    output = guard.generate(**inputs, max_new_tokens=40, return_dict_in_generate=True, **options)
    reply = tokenizer.decode(output.sequences[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    assert (output.verdicts[0].action, output.verdicts[0].draft) == ("abstain", DRAFT)
    assert reply == guard.policy.abstention_message
