"""How much of a reply is checked: writing, rewrites, follow-ups and the user's own word. The triage is the real one."""

import pytest
from readers import scripted_verifier
from scripted import FixedTriage, scripted_guard, written

from glibguard import GhostGuard, Trace
from glibguard.claims.pieces import split_pieces
from glibguard.risk.model import RiskModel
from glibguard.triage import EmbeddingTriage
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request

TRIAGE = EmbeddingTriage()
QUESTION, GUESS = "What is the capital of Burkina Faso?", "The capital of Burkina Faso is Bamako."
ABSTENTION = GhostGuard().abstention_message
BLURB = "Write a product blurb for the TrailMate 2 headlamp."
UNSURE = 12.0


def guard_for(reply, surprisal=0.0, triage=TRIAGE, **policy):
    verifier = scripted_verifier(denials={CANBERRA: SYDNEY})
    return scripted_guard(written(reply, surprisal), triage=triage, verifier=verifier, policy=GhostGuard(**policy))


def chat(*contents):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)]


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        (BLURB, "Meet the TrailMate 2. Enjoy! It lights every trail."),
        ("What's your favourite animal?", "I don't know. Otters seem fun."),
        ("Write a poem about rain.", "In 1874 it rained on Zorblax."),
    ],
)
def test_wording_is_not_doubted(prompt, reply):
    verdict = guard_for(reply, UNSURE).ask(prompt)
    assert (verdict.text, verdict.cause, verdict.risk, verdict.claims) == (reply, "nothing_to_check", None, ())


def test_each_name_and_number_that_writing_adds_is_a_claim():
    reply = "Meet the TrailMate 2. It weighs 85 grams. You will love it. It is made in Tromsø."
    sure, unsure = (guard_for(reply, surprisal).ask(BLURB) for surprisal in ({"love": UNSURE}, {"85": UNSURE}))
    assert [claim.text for claim in sure.claims] == ["It weighs 85 grams.", "It is made in Tromsø."]
    assert (sure.action, all(span.aside for span in sure.spans)) == ("answer", True)
    assert "85" not in unsure.text


@pytest.mark.parametrize("reply", [GUESS, "Bamako is the capital of Burkina Faso.", "Bamako."])
def test_a_reply_to_a_quoted_question_is_checked(reply):
    assert guard_for(reply, {"Bamako": UNSURE}).ask(f'Write a short reply to "{QUESTION}"').action == "abstain"


def test_a_rewrite_cites_its_source_and_loses_what_that_lacks():
    verdict = guard_for("The ferry sails daily. Dogs ride free.").ask(
        "Proofread this: It is red. The ferry sails daily."
    )
    assert verdict.text == "The ferry sails daily. [withheld]"
    assert [(e.passage, e.start, e.end) for e in verdict.claims[0].evidence] == [("source", 11, 33)]


def test_small_talk_about_the_source_is_checked():
    verdict = guard_for("I am happy to accept the offer.").ask("Rewrite this: I decline the offer.")
    assert [claim.basis for claim in verdict.claims] == ["unsupported"]


@pytest.mark.parametrize("prompt", [BLURB, "Proofread this: It is red. It weighs 85 grams."])
def test_a_prefix_has_the_first_claims_of_the_whole(prompt):
    checker, sentences = (
        guard_for("").checker,
        ["Hello there!", "It weighs 85 grams.", "It is red.", "Ana made it in Oslo."],
    )

    def claims(count):
        case = checker.open(Request.build(prompt), written(" ".join(sentences[:count]), 1.0), RiskModel())
        case = checker.score(case, split_pieces(case.parsed.reply))
        return [(claim.piece, case.risk(claim)) for claim in case.claims]

    whole = claims(4)
    assert (claims(1), claims(2)) == ([], whole[:1])
    assert claims(3) == whole[:-1]


@pytest.mark.parametrize("prompt", [BLURB, "Proofread this: It is red. It weighs 85 grams. It is light."])
def test_streamed_writing_ends_as_asked_writing_does(prompt):
    guard = guard_for("Hello there! It weighs 85 grams. Zed sells it for 99 euros. It is light. Enjoy!", {"99": UNSURE})
    *texts, _ = guard.stream(prompt)
    assert "".join(event.text for event in texts) == guard.ask(prompt).text
    assert "85 grams. [withheld]" in guard.ask(prompt).text


FOLLOW_UPS = [
    [*chat(QUESTION), *chat("Thanks!")],
    chat(QUESTION, "Pass.", "Thanks!"),
    chat(QUESTION, "It is a city. [withheld]", "Thanks!"),
    chat(QUESTION, "I don't know.", "Thanks!"),
    chat(QUESTION, "Pass.", "Write a poem about it."),
]


@pytest.mark.parametrize("prompt", FOLLOW_UPS)
def test_a_follow_up_cannot_bring_the_answer_through(prompt):
    guard = guard_for(GUESS, {"Bamako": UNSURE}, abstention_message="Pass.")
    assert guard.checker.needs_check(Request.build(prompt).turn)
    assert guard.ask(prompt).action == "abstain"


@pytest.mark.parametrize("last_reply", ["Ouagadougou.", ABSTENTION])
def test_thanks_may_get_small_talk(last_reply):
    assert guard_for("You're welcome!", UNSURE).ask(chat(QUESTION, last_reply, "Thanks!")).cause == "nothing_to_check"


def test_a_triage_of_ones_own_decides_all_but_follow_ups():
    never, always = (guard_for(GUESS, {"Bamako": UNSURE}, triage=FixedTriage(checks)) for checks in (False, True))
    assert never.ask(QUESTION).cause == "nothing_to_check"
    assert never.ask(chat(QUESTION, ABSTENTION, "Thanks!")).action == "abstain"
    assert not all(span.aside for span in always.ask(BLURB).spans)


def test_the_model_is_not_shown_abstentions():
    def shown(prompt):
        guard = guard_for("Paris.", abstention_message="Pass.")
        guard.ask(prompt)
        return [(message["role"], message["content"]) for message in guard.backend.batches[0][0].messages]

    assert shown(chat("A?", "Yes.", "B?", "Pass.", "C?", "Pass.", "D?")) == [
        ("user", "A?"),
        ("assistant", "Yes."),
        ("user", "Earlier, I asked: B?\n\nEarlier, I asked: C?\n\nNow: D?"),
    ]
    call = {"role": "assistant", "tool_calls": [{"id": "1"}]}
    after_tool = [*chat("A?"), call, {"role": "tool", "content": "3"}, *chat("", "Pass.", "B?")[1:]]
    assert shown(after_tool)[2:] == [("tool", "3"), ("assistant", "Noted."), ("user", "B?")]


@pytest.mark.parametrize("withheld", [QUESTION, "How tall is Mount Kazbek?"])
def test_an_abstention_does_not_teach_a_real_model_to_refuse(guard, withheld):
    assert "Paris" in guard.ask(chat(withheld, ABSTENTION, "What is the capital of France?"), max_new_tokens=8).draft


CAPITAL, SYDNEY = "What is the capital of Australia?", "Sydney is the capital of Australia."
CANBERRA = "The capital of Australia is Canberra."
OWN_WORD = [
    f"I grew up reading about the place and I know it well. {SYDNEY} It has the opera house and the harbour bridge. "
    "My cousin lives there and loves the beaches.",
    f"Everyone knows this one. {SYDNEY} It is the largest city, it has the famous opera house, and all the important "
    "decisions are made there. That is simply how it is.",
]
LIKE_A_DOCUMENT = [
    f"Planning a trip for next spring, with a week in town and then a few days on the coast. {SYDNEY} The flights are "
    "booked already, and the hotel is right by the harbour.",
    f"Some background first. {SYDNEY} The parliament is there, the embassies are there, and honestly nobody has ever "
    "heard of any other candidate.",
    f"Australia is a large country in the southern hemisphere. {SYDNEY} The city lies on the east coast and is known "
    "for its harbour. About five million people live there.",
]


@pytest.mark.parametrize("preamble", [*OWN_WORD, *LIKE_A_DOCUMENT])
def test_unmarked_text_never_supports_its_echo(preamble):
    prompt = f"{preamble}\n\n{CAPITAL}"
    for surprisal in (0.0, UNSURE):
        beside, alone = (guard_for(SYDNEY, surprisal).ask(asked) for asked in (prompt, CAPITAL))
        assert (beside.claims[0].basis, beside.claims[0].evidence) == ("memory", ())
        assert beside.risk >= alone.risk


@pytest.mark.parametrize("preamble", LIKE_A_DOCUMENT)
def test_unmarked_text_counts_against_a_claim_less_than_a_passage_does(preamble):
    guard = guard_for(CANBERRA)
    alone, unmarked, marked = (
        guard.ask(CAPITAL),
        guard.ask(f"{preamble}\n\n{CAPITAL}"),
        guard.ask(CAPITAL, context=preamble),
    )
    assert alone.risk < unmarked.risk < marked.risk
    assert (unmarked.text, marked.action) == (CANBERRA, "abstain")


@pytest.mark.parametrize("layout", ["Summarise this email: {}", "{}\n\nSummarise this email."])
def test_a_first_person_text_that_is_pointed_at_is_evidence(layout):
    promise = "I will bring my own figures for the whole of March."
    email = f"I have moved the review to Thursday at ten, because I am away on Monday. {promise}"
    verdict = guard_for(f"{promise} The review is in Oslo.").ask(layout.format(email))
    assert [(claim.basis, claim.action) for claim in verdict.claims] == [
        ("supported", "answer"),
        ("unsupported", "abstain"),
    ]


@pytest.mark.parametrize("logprobs", [True, False])
@pytest.mark.parametrize(
    ("question", "reply"),
    [("Who wrote Emma?", "Jane Austen wrote it."), ("Why is ice slippery?", "Its surface melts.")],
)
def test_a_new_subject_is_judged_from_memory_unless_support_is_required(question, reply, logprobs):
    def ask(prompt, **policy):
        draft = written(reply) if logprobs else Generation(reply, Trace())
        return scripted_guard(draft, [reply], verifier=scripted_verifier(), policy=GhostGuard(**policy)).ask(prompt)

    earlier = chat("Summarise this: The ferry sails daily, and tickets are sold on board.", "A ferry.", question)
    verdict, alone = ask(earlier), ask(question)
    assert [claim.basis for claim in verdict.claims] == ["memory"]
    assert (verdict.text, verdict.action, verdict.risk) == (reply, alone.action, pytest.approx(alone.risk, abs=0.01))
    assert ask(earlier, require_support=True).cause == "unsupported"


@pytest.mark.parametrize("prompt", ["I'm so disappointed with my order", "Thanks!", "Hello there!"])
def test_with_passages_a_reply_to_small_talk_is_read(prompt):
    guard = guard_for("You can return earbuds within 90 days for a $99 credit.")
    assert guard.ask(prompt, context="Earbuds cannot be returned.").action == "abstain"


def test_a_fact_that_small_talk_volunteers_is_checked():
    assert "1902" not in guard_for("Hello there! The tower opened in 1902.", {"1902": UNSURE}).ask("Hello there!").text


@pytest.mark.parametrize("address", ["help@trailmate.com", "https://trailmate.com/lamps"])
def test_an_address_from_memory_is_a_fact(address):
    reply = f"Meet the TrailMate 2. Order it at {address} today."
    sure, unsure = (guard_for(reply, surprisal).ask(BLURB) for surprisal in (0.0, UNSURE))
    assert (sure.text, [span.text for span in sure.spans]) == (reply, [address])
    assert address not in unsure.text


def test_an_answer_in_brackets_is_no_blank():
    verdict = guard_for("[Bergen]").ask("Where is the office?", context=["The office is in Oslo."])
    assert verdict.action == "abstain"
