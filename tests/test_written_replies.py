"""How much of a reply is checked: writing, rewrites, follow-ups and the user's own word. The triage is the real one."""

from itertools import pairwise

import pytest
from glibguard.method.sources import _windows
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import Credulous, FixedTriage, Literal, scripted_guard, written

from glibguard import GhostGuard, Trace, Verifier
from glibguard.conversation import Passage
from glibguard.engine.request import Request
from glibguard.generation import Generation
from glibguard.risk.model import RiskModel
from glibguard.triage import EmbeddingTriage

TRIAGE = EmbeddingTriage()
QUESTION, GUESS = "What is the capital of Burkina Faso?", "The capital of Burkina Faso is Bamako."
ABSTENTION = GhostGuard().abstention_message
BLURB = "Write a product blurb for the TrailMate 2 headlamp."
UNSURE = 9.0


class Trimmed(Literal):
    def probabilities(self, pairs):
        return super().probabilities([(passage, claim.strip()) for passage, claim in pairs])


def guard_for(reply, surprise=0.0, classifier=None, triage=TRIAGE, **policy):
    parts = {"triage": triage, "verifier": Verifier(classifier or Trimmed()), "policy": GhostGuard(**policy)}
    return scripted_guard(written(reply, surprise), **parts)


def chat(*contents):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)]


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        (BLURB, "Meet the TrailMate 2. Stay bright! It lights every trail."),
        ("What's your favourite animal?", "I don't know. Otters seem fun."),
        (
            "Draft an email to my boss about Friday.",
            "Subject: Request for Day Off\n\nDear Hiring Manager,\n\nMay I have it off?\n\nBest regards,\n[Your Name]",
        ),
        ("Write a poem about rain.", "In 1874 it rained on Zorblax."),
    ],
)
def test_wording_is_not_doubted(prompt, reply):
    verdict = guard_for(reply, UNSURE).ask(prompt)
    assert (verdict.text, verdict.cause, verdict.risk, verdict.claims) == (reply, "nothing_to_check", None, ())


def test_each_name_and_number_that_writing_adds_is_a_claim():
    reply = "Meet the TrailMate 2. It weighs 85 grams. You will love it. It is made in Tromsø."
    sure, unsure = (guard_for(reply, surprise).ask(BLURB) for surprise in ({"love": UNSURE}, {"85": UNSURE}))
    assert [claim.text for claim in sure.claims] == ["It weighs 85 grams.", "It is made in Tromsø."]
    assert (sure.action, all(span.aside for span in sure.spans)) == ("answer", True)
    assert "85" not in unsure.text


@pytest.mark.parametrize("reply", [GUESS, "Bamako is the capital of Burkina Faso.", "Bamako."])
def test_a_reply_to_a_quoted_question_is_checked(reply):
    assert guard_for(reply, {"Bamako": UNSURE}).ask(f'Write a short reply to "{QUESTION}"').action == "abstain"


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        (f"Rewrite this: {QUESTION}", GUESS),
        (f"Rewrite this: {QUESTION}", "Bamako."),
        ("Rewrite this: What is the lightest gas?", "The lightest gas is helium."),
        (f"Translate to French: {QUESTION}", "La capitale du Burkina Faso est Bamako."),
        ("Rewrite this: Is Sydney the capital of Australia?", "Sydney is the capital of Australia."),
    ],
)
def test_a_question_supports_no_answer_to_it(prompt, reply):
    verdict = guard_for(reply, classifier=Credulous()).ask(prompt)
    assert [claim.basis for claim in verdict.claims] == ["unsupported"]
    assert verdict.action == "abstain"


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        (f"Rewrite this: {QUESTION}", "Which city is Burkina Faso's capital?"),
        (f"Rewrite this: {QUESTION}", "I would like to know the capital of Burkina Faso."),
        (f"Rewrite this: {QUESTION}", "Name the capital of Burkina Faso."),
        ("Make this more formal: hey whats up", "Good afternoon. I hope you are well.\n\nBest regards,\n[Your Name]"),
        ("Translate to German: Good morning, everyone!", "Guten Morgen zusammen!"),
        ("Proofread this: I don't know. The ferry is late.", "I don't know. The ferry is late."),
    ],
)
def test_a_faithful_rewrite_passes(prompt, reply):
    verdict = guard_for(reply, UNSURE).ask(prompt)
    assert (verdict.action, verdict.text) == ("answer", reply)


def test_a_rewrite_cites_its_source_and_loses_what_that_lacks():
    verdict = guard_for("The ferry sails daily. Dogs ride free.").ask(
        "Proofread this: It is red. The ferry sails daily."
    )
    assert verdict.text == "The ferry sails daily. [withheld]"
    assert [(e.passage, e.start, e.end) for e in verdict.claims[0].evidence] == [("source", 11, 33)]


def test_small_talk_about_the_source_is_checked():
    verdict = guard_for("I am happy to accept the offer.").ask("Rewrite this: I decline the offer.")
    assert [claim.basis for claim in verdict.claims] == ["unsupported"]


def test_a_long_translation_is_followed_through_its_source():
    class Glossary:
        def probabilities(self, pairs):
            english = (claim.strip().replace("Le quai", "Pier").replace("est fermé", "is shut") for _, claim in pairs)
            return Literal().probabilities(
                [(passage, claim) for (passage, _), claim in zip(pairs, english, strict=True)]
            )

    source = " ".join(
        f"Pier {n} is shut. Boats wait outside until the harbour master calls them in." for n in range(20)
    )
    reply = " ".join(f"Le quai {n} est fermé." for n in range(20))
    verdict = guard_for(reply, classifier=Glossary()).ask(f'Translate "{source}" into French.')
    cited = [source[claim.evidence[0].start : claim.evidence[0].end] for claim in verdict.claims]
    assert cited == [f"Pier {n} is shut." for n in range(20)]


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 200), min_size=1, max_size=12))
def test_windows_are_short_and_leave_no_word_out(lengths):
    text = " ".join("Word" + " word" * length + "." for length in lengths)
    places = [(start, start + len(window.text)) for start, window in _windows(Passage(0, text))]
    assert (places[0][0], places[-1][1]) == (0, len(text))
    assert all(end - start <= 580 for start, end in places)
    assert not any(text[end:start].strip() for (_, end), (start, _) in pairwise(places))


@pytest.mark.parametrize("prompt", [BLURB, "Proofread this: It is red. It weighs 85 grams."])
def test_a_prefix_has_the_first_claims_of_the_whole(prompt):
    checker, sentences = (
        guard_for("").checker,
        ["Hello there!", "It weighs 85 grams.", "It is red.", "Ana made it in Oslo."],
    )

    def claims(count):
        case = checker.open(Request.build(prompt), written(" ".join(sentences[:count]), 1.0), RiskModel())
        checker.score(case)
        return [(claim.statement, claim.risk) for claim in case.claims]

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


def test_thanks_is_small_talk_after_an_answer_and_may_get_small_talk_after_an_abstention():
    assert guard_for(GUESS, UNSURE).ask(chat(QUESTION, "Ouagadougou.", "Thanks!")).cause == "nothing_to_check"
    assert guard_for("You're welcome!", UNSURE).ask(chat(QUESTION, ABSTENTION, "Thanks!")).action == "answer"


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


@pytest.mark.parametrize("preamble", OWN_WORD)
def test_the_users_own_word_neither_supports_nor_withholds(preamble):
    sydney, canberra = (guard_for(reply).ask(f"{preamble}\n\n{CAPITAL}") for reply in (SYDNEY, CANBERRA))
    assert (sydney.claims[0].basis, canberra.claims[0].basis, canberra.action) == ("memory", "memory", "answer")


@pytest.mark.parametrize("preamble", LIKE_A_DOCUMENT)
def test_unmarked_text_only_flags_what_the_model_is_sure_of(preamble):
    prompt = f"{preamble}\n\n{CAPITAL}"
    sure = guard_for(CANBERRA).ask(prompt)
    assert (sure.action, sure.text, sure.claims[0].basis) == ("flag", CANBERRA, "unsupported")
    assert guard_for(CANBERRA, UNSURE).ask(prompt).action == "abstain"
    assert guard_for(CANBERRA, flag_above=None).ask(prompt).action == "abstain"
    assert guard_for(CANBERRA).ask(CAPITAL, context=preamble).action == "abstain"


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
def test_inherited_evidence_requires_no_support_of_a_new_subject(question, reply, logprobs):
    draft = written(reply) if logprobs else Generation(reply, Trace())
    guard = scripted_guard(draft, [reply], verifier=Verifier(Literal()), policy=GhostGuard(require_support=True))
    earlier = chat("Summarise this: The ferry sails daily, and tickets are sold on board.", "A ferry.", question)
    verdict, alone = guard.ask(earlier), guard.ask(question)
    assert [claim.basis for claim in verdict.claims] == ["memory"]
    assert (verdict.text, verdict.action, verdict.risk) == (reply, alone.action, alone.risk)


@pytest.mark.parametrize("address", ["help@trailmate.com", "https://trailmate.com/lamps"])
def test_an_address_from_memory_is_a_fact(address):
    reply = f"Meet the TrailMate 2. Order it at {address} today."
    sure, unsure = (guard_for(reply, surprise).ask(BLURB) for surprise in (0.0, UNSURE))
    assert (sure.text, [span.text for span in sure.spans]) == (reply, [address])
    assert address not in unsure.text


def test_a_letter_from_passages_keeps_its_frame_and_loses_its_promises():
    leave, promise = "Staff get 26 days of leave.", "We are happy to offer you a car!"
    reply = f"Dear [New Hire's Name],\n\n{leave} {promise}\n\nParking is free,\n\nBest regards,\n[Your Name]"
    verdict = guard_for(reply).ask("Write a short email to a new hire about our leave policy.", context=[leave])
    assert [claim.text for claim in verdict.claims] == [leave, promise, "Parking is free,"]


def test_an_answer_in_brackets_is_no_blank():
    verdict = guard_for("[Bergen]").ask("Where is the office?", context=["The office is in Oslo."])
    assert verdict.action == "abstain"
