"""Reading what servers send: text, tokens and the two kinds of number."""

import math

import numpy as np
import pytest
from backends.remote.fake_server import QUESTION, Raw, choice, chunk, completion, entries, entry, error
from hypothesis import given, settings
from hypothesis import strategies as st

from glibguard import Calibration, GhostGuard
from glibguard.backends.remote.alignment import Anchor, align
from glibguard.backends.remote.logprobs import Scale, Step, detect
from glibguard.errors import CalibrationError
from glibguard.risk.model import RiskModel
from glibguard.text.structure import ToolCall, tool_calls
from glibguard.turn.generation import FinishReason

LOGITS = [entry("Paris", 20.0, [19.0]), entry(".", 15.0, [15.0, 10.0]), entry(" It", 12.0, [3.0])]
TOTALS = [math.log(sum(map(math.exp, step))) for step in ([20, 19], [15, 15, 10], [12, 3])]
FLAGGING = GhostGuard(abstain_above=None, max_samples=0)


def send_logits(server):
    server.other = completion(choice("one two", entries("one two", 18.0, [11.0])))


def logprobs_of(draft, part):
    start = draft.text.rindex(part)
    return draft.trace.logprob[draft.trace.covering(start, start + len(part))].tolist()


def test_log_probabilities_give_no_energies(server):
    server.answer = completion(choice("Paris.", [entry("Paris", -0.5), entry(".", -0.25), entry("<|end|>", -0.125)]))
    draft = server.draft()
    assert (draft.trace.tokens, draft.prompt_tokens) == (("Paris", ".", ""), 9)
    assert draft.trace.logprob.tolist() == [-0.5, -0.25, -0.125]
    assert draft.trace.signals == ("logprob",)
    assert server.backend().identity["signals"] == "logprob"


def test_logits_give_energies_and_a_cut_draft_takes_one_step_more(server):
    send_logits(server)
    server.answer = completion(choice("Paris. It", LOGITS, "length"))
    draft = server.draft(max_new_tokens=2)
    assert (server.asked[0]["max_tokens"], server.asked[0]["top_logprobs"]) == (3, 100)
    assert (draft.text, draft.finish_reason) == ("Paris.", FinishReason.LENGTH)
    assert draft.trace.logprob == pytest.approx([20 - TOTALS[0], 15 - TOTALS[1]])
    assert draft.trace.spilled == pytest.approx([TOTALS[1] - 20, TOTALS[2] - 15])
    assert draft.trace.marginal == pytest.approx([-TOTALS[0], -TOTALS[1]])
    assert server.backend().identity["signals"] == ",".join(draft.trace.signals)


def test_a_server_that_caps_its_candidates_gives_twenty(server):
    send_logits(server)
    server.refuse = lambda body: body["top_logprobs"] > 20 and error(400)
    server.answer = completion(choice("Paris. It", LOGITS))
    assert server.draft().trace.logit.tolist() == [20, 15, 12]


@pytest.mark.parametrize("offset", [-110, -30, -8, -3, 0.5, 4, 25])
def test_logits_at_any_offset_are_never_taken_for_log_probabilities(offset):
    logprobs = np.log(np.random.default_rng(0).dirichlet([0.05] * 40, 8) + 1e-30)
    best = -np.sort(-logprobs)[:, :20]
    assert detect([Step.of(row[0], row.tolist()) for row in best]) is Scale.LOGPROBS
    assert detect([Step.of(row[0], row.tolist()) for row in best + offset]) in (Scale.LOGITS, None)


def test_numbers_that_could_be_either_are_not_used(server):
    server.other = completion(choice("one two", entries("one two", -6.0, [-7.0])))
    assert (server.draft().trace.signals, server.backend().identity["signals"]) == ((), "none")


@pytest.mark.parametrize("logits_first", [False, True])
def test_the_numbers_of_a_server_that_changes_its_mode_are_not_used(server, logits_first):
    if logits_first:
        send_logits(server)
    else:
        server.answer = completion(choice("Paris. It", LOGITS))
    verdict = server.guard().ask(QUESTION)
    assert (verdict.signals, verdict.usage.samples > 0) == ((), True)


def test_a_calibration_made_on_other_signals_is_refused(server):
    calibration = Calibration(RiskModel(), server.guard().identity, questions=50)
    assert server.guard(calibration=calibration).checker.calibration is calibration
    send_logits(server)
    with pytest.raises(CalibrationError, match="signals was 'logprob' and is 'logit,"):
        server.guard(calibration=calibration)


def test_the_sentinel_counts_as_a_rare_token(server):
    server.answer = completion(choice("Paris.", [entry("Paris", -9999.0, [-0.5]), entry(".")]))
    assert server.draft().trace.logprob.tolist() == [-10, -0.1]


@pytest.mark.parametrize(
    "tokens",
    [None, [], entries("Lyon."), entries("Par"), *([entry("Paris", bad), entry(".")] for bad in (None, math.nan, "x"))],
    ids=str,
)
def test_a_reply_without_its_numbers_is_judged_on_agreement(server, tokens):
    server.answer = completion(choice("Paris.", tokens))
    verdict = server.guard().ask(QUESTION)
    assert (verdict.draft, verdict.signals) == ("Paris.", ())
    assert verdict.usage.samples >= 3
    assert "agreement" in verdict.reason


def test_a_server_without_logprobs_is_guarded_on_agreement(server):
    server.other = completion(choice("one", None))
    server.answer = lambda body: completion(choice(f"City{body['seed']}." if body["temperature"] else "Paris.", None))
    guard = server.guard()
    assert guard.identity["signals"] == "none"
    assert guard.ask(QUESTION).action == "abstain"
    server.answer = completion(choice("Paris.", None))
    assert guard.ask(QUESTION).action == "answer"


def test_check_uses_agreement_where_the_server_cannot_score(server):
    guard = server.guard()
    right, wrong = guard.check(QUESTION, "Paris."), guard.check(QUESTION, "Lyon.")
    assert (right.action, wrong.action, right.signals) == ("answer", "abstain", ())
    assert "agreement" in right.reason


@pytest.mark.parametrize("status", [400, 404])
def test_check_uses_agreement_where_vllms_own_routes_are_closed(server, status):
    server.models = [{"id": "fake", "owned_by": "vllm"}]
    server.refuse = lambda body: "max_tokens" not in body and error(status)
    assert server.guard().check(QUESTION, "Paris.").signals == ()


@pytest.mark.parametrize(
    "halves", [(b"\xe6\x9d", b"\xb1"), ("\ufffd", "\ufffd"), ("", "東")], ids=["openai", "ollama", "vllm"]
)
def test_a_character_split_across_tokens(server, halves):
    tokens = [entry("In "), entry(halves[0], -2.0), entry(halves[1], -0.5), entry("京"), entry("<|end|>")]
    server.answer = completion(choice("In 東京", tokens))
    draft = server.draft()
    assert draft.trace.tokens == ("In ", "", "東", "京", "")
    assert logprobs_of(draft, "東") == [-2.0, -0.5]


def test_tokens_that_run_into_a_stop_string_add_nothing(server):
    server.answer = completion(choice("Paris", [entry("Par"), entry("is.\n"), entry("Q")]))
    assert server.draft(stop=".\nQ").trace.tokens == ("Par", "is", "")
    assert server.asked[0]["stop"] == [".\nQ"]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
@pytest.mark.parametrize("spelt", ["", "<think>\nMaybe Paris.\n</think>\n\n", "<|analysis|>Maybe  Paris.<|final|>"])
def test_reasoning_becomes_a_think_block_and_the_answer_keeps_its_own_tokens(server, field, spelt):
    tokens = [*entries(spelt, -3.0), entry("Paris", -0.5), entry(".")]
    server.answer = completion(choice("Paris.", tokens, **{field: "Maybe Paris."}))
    draft = server.draft()
    assert draft.text == "<think>Maybe Paris.</think>Paris."
    assert logprobs_of(draft, "Paris") == [-0.5]


@pytest.mark.parametrize("scored", [True, False])
def test_a_native_tool_call_is_written_into_the_text(server, scored):
    tokens = [*entries("[weather(city='"), entry("Köln", -2.0), *entries("')]")] if scored else None
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Köln"}'}}
    server.answer = completion(choice(None, tokens, "tool_calls", tool_calls=[call]))
    draft = server.draft(tools=[{"type": "function", "function": {"name": "weather"}}])
    assert tool_calls(draft.text) == (ToolCall("weather", {"city": "Köln"}),)
    assert (logprobs_of(draft, "Köln") == [-2.0]) if scored else not draft.trace.signals


@pytest.mark.parametrize(
    "reply",
    [
        completion(choice(None, None, refusal="I cannot help.")),
        completion(choice("Paris", finish="content_filter")),
        completion({"finish_reason": "content_filter: RECITATION"}),
        completion({"message": None, "finish_reason": "SAFETY"}),
        completion(choice("Paris", finish="refusal")),
        completion(choice("Paris", finish="guardrail_intervened")),
        completion(choice([{"type": "refusal", "refusal": "No."}], None)),
        error(400, code="content_filter"),
        error(400, "litellm.ContentPolicyViolationError: blocked", code="400"),
        error(403, 'This model requires moderation. Your input was flagged for "violence"'),
        {"error": {"code": "content_filter"}},
    ],
)
def test_refusals_and_filters_abstain(server, reply):
    server.answer = reply
    verdict = server.guard().ask(QUESTION)
    assert (verdict.action, verdict.finish_reason) == ("abstain", FinishReason.CONTENT_FILTER)


@settings(max_examples=300, deadline=None)
@given(st.lists(st.text("ab é\ufffd", max_size=3), max_size=6), st.text("ab é", max_size=8))
def test_aligned_tokens_always_join_to_the_text(pieces, text):
    tokens = align(pieces, text, [Anchor(0, len(text))])
    assert tokens is None or ("".join(tokens), len(tokens)) == (text, len(pieces))
    assert not pieces or align(pieces, "".join(pieces), []) == tuple(pieces)


def streamed(server, *chunks, **options):
    server.answer = Raw(chunks)
    *events, last = server.guard(policy=FLAGGING).stream(QUESTION, live=True, **options)
    assert "".join(event.text for event in events) == last.verdict.text
    return events, last.verdict


def test_a_stream_of_logits_gives_each_token_its_spilled_energy(server):
    send_logits(server)
    chunks = [chunk([token], content=token["token"]) for token in LOGITS]
    events, verdict = streamed(server, *chunks, chunk(finish="length"), max_new_tokens=2)
    assert [event.text for event in events] == ["Paris", "."]
    assert [event.trace.spilled[0] for event in events] == pytest.approx([TOTALS[1] - 20, TOTALS[2] - 15])
    assert verdict.trace.complete


def test_a_stream_never_shows_a_stop_string(server):
    held = [chunk([entry("Paris")], content="Par"), chunk([entry(" ST")], content="is "), chunk([entry("OP")], "stop")]
    assert streamed(server, *held, stop="STOP")[1].text == "Paris "


def test_a_stream_of_reasoning_without_logprobs_flows_as_it_comes(server):
    chunks = [chunk(reasoning="Let me "), chunk(reasoning="see."), chunk(entries("Paris"), "stop", content="Paris")]
    events, _ = streamed(server, *chunks)
    assert [event.text for event in events] == ["<think>Let me ", "see.", "</think>Paris"]
