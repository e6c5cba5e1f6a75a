"""What the guard decides, on scripted drafts and samples."""

import json
import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from readers import scripted_verifier
from scripted import FixedTriage, scripted_guard, written

from glibguard import BackendError, GhostGuard, InputError, JudgeError, Trace
from glibguard.risk.posterior import dirichlet_entropy
from glibguard.turn.generation import FinishReason, Generation

QUESTION = "Who wrote Emma?"
RIGHT, OTHER = "Jane Austen wrote it.", "Anne Radcliffe wrote it."
ALL = GhostGuard.exhaustive(6)


def guarded(draft, samples, **settings):
    return scripted_guard(draft, samples, verifier=scripted_verifier(), **settings)


def ask(draft, samples=(OTHER,), question=QUESTION, context=None, **settings):
    return guarded(draft, samples, **settings).ask(question, context=context)


#: The draft whose one pass leaves it nearest to an even chance, whatever the weights are.
DOUBTED = min(
    (written(RIGHT, {"Jane": step / 5}) for step in range(25)),
    key=lambda draft: abs(ask(draft, policy=GhostGuard(max_samples=0)).risk - 0.5),
)


def test_energies_alone_settle_the_clear_cases():
    sure, lost = ask(RIGHT), ask(written(RIGHT, 12.0))
    assert (sure.action, sure.cause, sure.text, sure.usage.samples, sure.posterior) == (
        "answer",
        "low_energy",
        RIGHT,
        0,
        None,
    )
    assert (lost.action, lost.cause, lost.usage.samples) == ("abstain", "high_energy", 0)
    assert (lost.text, lost.draft) == (GhostGuard().abstention_message, RIGHT)


def test_samples_settle_the_rest():
    agreed, disputed = ask(DOUBTED, [RIGHT]), ask(DOUBTED)
    assert (agreed.action, agreed.cause, agreed.usage.samples) == ("answer", "samples_agree", 2)
    assert (disputed.action, disputed.cause, disputed.usage.samples) == ("abstain", "samples_disagree", 2)
    assert [(c.text, c.count, c.served) for c in disputed.posterior.clusters] == [
        ("Jane Austen", 0, True),
        ("Anne Radcliffe", 2, False),
    ]


def test_sampling_goes_on_only_while_the_samples_are_split():
    split, clear = guarded(DOUBTED, [RIGHT, OTHER]), guarded(DOUBTED, [RIGHT, OTHER, RIGHT, RIGHT])
    assert (split.ask(QUESTION).usage.samples, clear.ask(QUESTION).usage.samples) == (10, 4)
    assert [wave.count for wave in split.backend.waves] == [2, 2, 4, 2]


def test_single_pass_and_the_three_actions():
    risk = ask(DOUBTED, policy=GhostGuard(max_samples=0)).risk
    policies = [(risk, 1.0), (risk - 0.01, risk), (None, risk - 0.01), (risk - 0.01, None)]
    verdicts = [
        ask(DOUBTED, policy=GhostGuard(flag_above=f, abstain_above=a, max_samples=0, abstention_message="No."))
        for f, a in policies
    ]
    assert [(v.action, v.text) for v in verdicts] == [
        ("answer", RIGHT),
        ("flag", RIGHT),
        ("abstain", "No."),
        ("flag", RIGHT),
    ]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    draft=st.floats(0, 8),
    sampled=st.floats(0, 8),
    rise=st.floats(0, 3),
    agreeing=st.integers(1, 6),
    rivals=st.integers(1, 5),
)
def test_risk_never_falls_as_energy_or_disagreement_rises(draft, sampled, rise, agreeing, rivals):
    def risk(draft, sampled, agreeing):
        texts = [RIGHT] * agreeing + [f"{'ABCDE'[i % rivals]}ob wrote it." for i in range(6 - agreeing)]
        return ask(written(RIGHT, draft), [written(text, sampled) for text in texts], policy=ALL).risk

    base = risk(draft, sampled, agreeing) - 1e-12
    assert min(risk(draft + rise, sampled, agreeing), risk(draft, sampled + rise, agreeing)) >= base
    assert risk(draft, sampled, agreeing - 1) > base


def test_agreeing_samples_are_riskier_at_high_energy():
    low, high = (ask(DOUBTED, [written(RIGHT, energy)], policy=ALL) for energy in (0.05, 3.0))
    assert high.risk > low.risk
    assert high.posterior.ghost_mass > 2 * low.posterior.ghost_mass


@pytest.mark.parametrize(
    "sample",
    [
        written(""),
        written("..."),
        written("It is by Jane Austen", finish=FinishReason.LENGTH),
        written("<think>Jane Austen wrote it."),
    ],
    ids=["empty", "punctuation", "cut", "still thinking"],
)
def test_a_sample_without_an_answer_never_agrees(sample):
    class Agreeable:
        def support(self, question, pairs):
            return [1.0] * len(pairs)

    assert ask(DOUBTED, [sample], judge=Agreeable()).posterior.clusters[0].count == 0
    assert ask(DOUBTED, [sample], judge=Agreeable(), policy=GhostGuard.paper()).posterior.answer_mass == 0


def test_a_sample_stops_once_it_has_answered():
    verdict = ask(DOUBTED, ["Jane Austen wrote it in 1815, while she lived in a cottage in Chawton with her sister."])
    assert (verdict.posterior.clusters[0].count, verdict.usage.sample_tokens) == (2, 2 * 5)


def test_the_papers_algorithm_by_hand():
    guard = guarded(RIGHT, [written(RIGHT, 0.5), written(OTHER, 2.5)], policy=GhostGuard.paper(tau=1.4))
    verdict = guard.ask(QUESTION)
    ghost = 0.1 * (1 + 100 / (1 + math.exp(-(1.5 - 1.4) / 0.1)))
    entropy, variance = dirichlet_entropy([5.1, 5.1, ghost])
    assert [wave.count for wave in guard.backend.waves] == [1] * 10
    assert (verdict.posterior.entropy, verdict.posterior.variance) == pytest.approx((entropy, variance))
    assert (verdict.action, verdict.risk) == ("abstain", pytest.approx(1 - math.exp(-entropy)))
    assert ask(RIGHT, [RIGHT], policy=GhostGuard.paper(epsilon=0.01, tau=9.0)).usage.samples == 8


@pytest.mark.parametrize(
    ("draft", "action", "cause"),
    [
        (written(""), "abstain", "empty"),
        (written(" ?!"), "abstain", "empty"),
        (written("It was written by", finish=FinishReason.LENGTH), "flag", "cut"),
        (written("Jane Austen, I think", finish=FinishReason.LENGTH, starts_thinking=True), "abstain", "cut"),
        (written(RIGHT, finish=FinishReason.CONTENT_FILTER), "abstain", "filtered"),
    ],
)
def test_drafts_without_an_answer(draft, action, cause):
    verdict = ask(draft, policy=GhostGuard(flag_above=0.99, abstain_above=1.0))
    assert (verdict.action, verdict.cause) == (action, cause)


def test_not_knowing_abstains_in_the_models_words():
    verdict = ask("<think>Austen?</think> I don't know.")
    assert (verdict.action, verdict.cause, verdict.text) == ("abstain", "does_not_know", "I don't know.")


def test_a_turn_with_nothing_to_check_is_served_unless_checking_is_forced():
    poem = written("Roses are Mauve.", 6.0)
    verdict = ask(poem, triage=FixedTriage(False))
    assert (verdict.action, verdict.risk, verdict.text, verdict.usage.samples) == ("answer", None, poem.text, 0)
    assert ask(poem, triage=FixedTriage(False), policy=GhostGuard(check_every_turn=True)).action == "abstain"


def test_a_doubtful_detail_is_pointed_at_and_length_alone_is_harmless():
    filler = " She lived in Bath for a while." * 100
    assert ask(written(RIGHT + filler, 0.01)).risk == ask(written(RIGHT, 0.01)).risk
    draft = written(f"{RIGHT}{filler} She died in 1902.", {"1902": 9.0})
    verdict = ask(draft, policy=GhostGuard(abstain_above=None))
    assert (verdict.action, verdict.cause, verdict.text) == ("flag", "doubtful_aside", draft.text)
    assert [span.text for span in verdict.spans if span.doubtful] == ["1902"] == [verdict.spans[0].text]


def test_a_long_explanation_is_no_riskier_than_a_short_one_of_the_same_confidence():
    short = "Plants turn sunlight into sugar and oxygen"
    longer = f"{short} inside small green bodies packed with pigment that sit within every leaf."
    single = GhostGuard(max_samples=0)
    risks = [
        ask(written(text, 0.3), question="Explain photosynthesis.", policy=single).risk for text in (short, longer)
    ]
    assert risks[1] <= risks[0]


def test_samples_redo_the_reasoning_and_are_compared_on_their_result():
    draft = written("<think>6 times 7, say 41.</think> 6 * 7 = 42", {"42": 1.2})
    verdict = ask(
        draft,
        ["<think>It is 42?</think> 6 * 7 = 48", "<think>Hm.</think> The answer is 42."],
        "What is 6 * 7?",
        policy=ALL,
    )
    assert [span.text for span in verdict.spans] == ["42"]
    assert [(c.text, c.count) for c in verdict.posterior.clusters] == [("42", 3), ("48", 3)]


def test_json_values_are_compared_key_by_key():
    draft = written('{"author": "Jane Austen", "year": 1815}', {"1815": 1.2})
    verdict = ask(
        draft, ['{"year": 1816, "author": "jane austen"}'], policy=GhostGuard.exhaustive(3, abstain_above=None)
    )
    assert {span.text: span.posterior.clusters[0].count for span in verdict.spans} == {"1815": 0, "Jane Austen": 3}
    assert json.loads(verdict.text)["year"] == 1815


def test_tool_calls_are_parsed_and_withheld():
    text = '<tool_call>{"name": "sky", "arguments": {"city": "Oslo"}}</tool_call>'
    served, withheld = ask(text), ask(written(text, 6.0))
    assert [(call.name, call.arguments) for call in served.tool_calls] == [("sky", {"city": "Oslo"})]
    assert (served.finish_reason, withheld.action, withheld.tool_calls) == ("tool_calls", "abstain", ())


@pytest.mark.parametrize(
    ("context", "action"),
    [
        (None, "answer"),
        ([], "abstain"),
        (" ", "abstain"),
        ("Cats purr.", "abstain"),
        (["Cats purr.", RIGHT], "answer"),
    ],
)
def test_require_support(context, action):
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": RIGHT}]
    verdict = ask(
        RIGHT,
        question=[*history, {"role": "user", "content": QUESTION}],
        context=context,
        policy=GhostGuard(require_support=True),
    )
    assert (verdict.action, verdict.cause == "unsupported") == (action, action == "abstain")


def test_without_log_probabilities_agreement_decides():
    blind = Generation(RIGHT, Trace())
    agreed = ask(blind, [blind])
    assert (agreed.action, agreed.signals, ask(blind).action) == ("answer", (), "abstain")
    assert "only agreement" in agreed.reason
    with pytest.raises(BackendError, match="max_samples"):
        ask(blind, policy=GhostGuard(max_samples=0))


@pytest.mark.parametrize(
    "support",
    [lambda pairs: 1 / 0, lambda pairs: [math.nan] * len(pairs), lambda pairs: [1.0], lambda pairs: {}[pairs[0]]],
)
def test_a_judge_that_fails_raises_and_quotes_nothing(support):
    class Broken:
        def support(self, question, pairs):
            return support(pairs)

    with pytest.raises(JudgeError) as caught:
        ask(DOUBTED, judge=Broken())
    assert "Austen" not in str(caught.value)
    assert caught.value.__cause__ is None


def test_a_withheld_draft_is_in_no_view_of_the_verdict():
    verdict = ask(DOUBTED)
    shown = (
        json.dumps(verdict.to_dict(), allow_nan=False) + repr(verdict) + verdict._repr_html_() + repr(verdict.posterior)
    )
    assert [word for word in ("Austen", "Radcliffe", "token_ids") if word in shown] == []
    revealed = json.loads(json.dumps(verdict.to_dict(reveal=True), allow_nan=False))
    assert (revealed["draft"], revealed["spans"][0]["text"]) == (RIGHT, "Jane Austen")
    assert Trace.from_dict(revealed["trace"]) == verdict.trace


def test_the_notebook_view_escapes_the_models_text():
    page = ask("Jane Austen <script>wrote</script> it.")._repr_html_()
    assert "<script>" not in page
    assert ">Jane Austen &lt;script&gt;wrote&lt;/script&gt; it.</mark>" in page


@pytest.mark.parametrize(
    "bad",
    [
        {"flag_above": 0.7},
        {"sample_above": 0.5, "flag_above": 0.3},
        {"abstain_above": 1.5},
        {"abstain_above": math.nan},
        {"flag_above": "0.3"},
        {"flag_above": None, "abstain_above": None},
        {"max_samples": -1},
        {"max_samples": 2.5},
        {"min_samples": 11},
        {"abstention_message": ""},
    ],
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        GhostGuard(**bad)


def test_default_thresholds_give_way_to_a_stricter_one():
    policy = replace(GhostGuard(), abstain_above=0.1)
    assert (policy.sample_above, policy.flag_above) == (0.1, 0.1)


def test_pooling_by_hand():
    trace = Trace.from_logits([7, 8, 9], logit=[1.0, 4.0, 2.0], lse=[2.0, 5.0, 3.0, 9.0])
    assert [trace.pool("spilled", how) for how in ("min", "max", "mean", "sum", "last")] == pytest.approx(
        [-1, 7, 10 / 3, 10, 7]
    )
    assert (trace.pool("marginal", "max", slice(1, 3)), trace.pool("scaled_spilled", "last"), trace.energy) == (
        -3,
        21,
        1,
    )
    with pytest.raises(InputError, match="min, max"):
        trace.pool("spilled", "median")
