"""Models that reason on a server: budgets, hidden reasoning, and what OpenAI's refuse."""

import pytest
from backends.remote.fake_server import QUESTION, error
from backends.remote.upstreams import Model, as_openai_reasoner

from glibguard import GhostGuard, InputError
from glibguard.turn.generation import FinishReason

SAMPLING = GhostGuard.exhaustive(3)
#: The default limits of a reply that follows reasoning, and of reasoning that the server cannot end.
ROOMY = 1024 + 15_000
LONG = "Paris is the capital and it lies on the Seine."


@pytest.mark.parametrize("reasoning", ["logprobs", "shown", "hidden"])
def test_reasoning_takes_nothing_from_the_budget_of_a_draft_or_a_sample(server, reasoning):
    Model(thought=300, reasoning=reasoning).serve(server)
    server.answer = Model(thought=1500, reasoning=reasoning)
    verdict = server.guard(policy=SAMPLING).ask(QUESTION)
    assert (verdict.action, verdict.signals, verdict.usage.samples) == ("answer", ("logprob",), 3)
    assert verdict.text.endswith("Paris.")
    assert server.asked[0]["max_tokens"] == ROOMY


@pytest.mark.parametrize("reasoning", ["logprobs", "shown", "hidden"])
def test_reasoning_that_the_probe_did_not_see_gets_its_budget_too(server, reasoning):
    Model().serve(server)
    server.answer = Model(thought=300, reasoning=reasoning)
    verdict = server.guard(policy=SAMPLING).ask(QUESTION)
    assert (verdict.action, verdict.text[-6:]) == ("answer", "Paris.")
    assert [body["max_tokens"] for body in server.asked[:2]] == [256, ROOMY]


@pytest.mark.parametrize("reasoning", ["logprobs", "shown", "hidden"])
@pytest.mark.parametrize("live", [False, True])
def test_the_answer_cannot_use_what_the_reasoning_left(server, reasoning, live):
    Model(LONG, thought=20, reasoning=reasoning).serve(server)
    guard = server.guard(policy=GhostGuard(abstain_above=None, max_samples=0))
    if live:
        *events, last = guard.stream(QUESTION, live=True, max_new_tokens=4)
        assert "".join(event.text for event in events) == last.verdict.text
    verdict = last.verdict if live else guard.ask(QUESTION, max_new_tokens=4)
    assert (verdict.draft.split("</think>")[-1], verdict.finish_reason) == ("Paris is the capital", FinishReason.LENGTH)


@pytest.mark.parametrize(
    ("owner", "field"), [("vllm", "thinking_token_budget"), ("llamacpp", "thinking_budget_tokens")]
)
def test_a_server_that_can_end_reasoning_is_told_when(server, owner, field):
    Model(thought=5000).serve(server, owner)
    assert (
        server.guard(policy=SAMPLING).ask(QUESTION, max_reasoning_tokens=10).text
        == f"<think>{'hm ' * 10}</think>Paris."
    )
    assert {(body["temperature"], body[field]) for body in server.asked} == {(0, 10), (1, 10)}


def test_vllm_without_a_reasoning_parser_is_sent_no_budget(server):
    Model(thought=20).serve(server, "vllm")
    server.refuse = lambda body: "thinking_token_budget" in body and error(400, "reasoning_config is not configured")
    assert server.draft().reply == "Paris."


@pytest.mark.parametrize("refuses", [False, True])
def test_a_reply_spent_on_hidden_reasoning_is_cut(server, refuses):
    model = Model(thought=400, reasoning="hidden").serve(server)
    if refuses:
        server.refuse = as_openai_reasoner(model)
    assert server.guard().ask(QUESTION, max_reasoning_tokens=50, max_new_tokens=50).cause == "cut"


def test_the_probe_survives_openais_reasoning_models(server):
    server.refuse = as_openai_reasoner(Model(thought=1500, reasoning="hidden").serve(server))
    verdict = server.guard().ask(QUESTION)
    assert (verdict.action, verdict.text, verdict.signals) == ("answer", "Paris.", ())
    assert {body["max_completion_tokens"] for body in server.asked} == {ROOMY}


def test_the_probe_survives_a_refusal_of_small_limits_in_other_words(server):
    Model().serve(server)
    server.refuse = lambda body: body.get("max_tokens", 0) < 16 and error(400, "Expected a value >= 16.")
    assert server.draft().text == "Paris."


def test_fields_that_are_refused_only_under_an_effort_are_left_out_only_there(server):
    model = Model(thought=300, reasoning="hidden").serve(server)
    server.refuse = as_openai_reasoner(model, reasons_by_default=False)
    guard = server.guard()
    verdicts = [guard.ask(QUESTION, reasoning_effort=effort) for effort in (None, "low", None)]
    assert [(verdict.draft, verdict.signals) for verdict in verdicts] == [
        ("Paris.", signals) for signals in (("logprob",), (), ("logprob",))
    ]


def test_an_effort_that_the_model_does_not_take_is_named(server):
    server.refuse = lambda body: "reasoning_effort" in body and error(400, param="reasoning_effort")
    with pytest.raises(InputError, match="mentioning reasoning_effort"):
        server.draft(reasoning_effort="low")


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"reasoning_effort": "high"}, ROOMY),
        ({"chat_template_kwargs": {"enable_thinking": True}}, ROOMY),
        ({"chat_template_kwargs": {"enable_thinking": False}}, 256),
    ],
)
def test_reasoning_options_reach_the_draft_and_the_samples(server, options, limit):
    Model(thought=20, thinks_by_default=limit == 256).serve(server)
    server.guard(policy=SAMPLING).ask(QUESTION, **options)
    draft, *samples = server.asked
    assert (draft["max_tokens"], bool(samples)) == (limit, True)
    assert all(options.items() <= body.items() for body in server.asked)


@pytest.mark.parametrize(("limit", "tokens"), [(None, 300), (256, 256)])
def test_a_reply_that_follows_reasoning_has_a_longer_limit_unless_one_is_given(server, limit, tokens):
    Model("go " * 299 + "Paris", thought=20, reasoning="hidden").serve(server)
    assert len(server.draft(max_new_tokens=limit).trace) == tokens
