"""A strong model as the verifier: what it is sent, and what is made of its answers."""

import asyncio
import json
import traceback

import pytest
from backends.remote.fake_server import Raw, choice, completion, error
from ferry import ALSO, ASKED, CANARY, DRAFT, PASSAGES, SOUND, TRIMMED, WRONG
from scripted import scripted_guard
from verifiers.judging import ruling

from glibguard.errors import JudgeError
from glibguard.verifiers.quotes import Quotable

FEE = "Returns are free.\nThe **restocking** fee is $15, and is re-\nfunded within 16 business\ndays."


def claim_of(server, answer, ruled, question="What is the fee?", context=FEE):
    server.judge = lambda piece, data: ruled
    (claim,) = server.verifier().check(question, answer, context).claims
    return claim


def test_a_reply_is_judged_in_one_request_and_trimmed(server):
    verdict = server.verifier(api_key="secret").check(ASKED, DRAFT, PASSAGES)
    assert (verdict.text, verdict.verifier) == (TRIMMED, "fake")
    assert [[e.passage for e in claim.evidence] for claim in verdict.claims] == [["ferry.md"], [], ["fares.md"]]
    (data,) = server.data
    assert data["conversation"] == [{"role": "user", "content": ASKED}]
    assert (data["reply"], [piece["text"] for piece in data["pieces"]]) == (DRAFT, [SOUND, WRONG, ALSO])
    assert {headers["authorization"] for headers in server.headers} == {"Bearer secret"}


def test_ask_sends_one_request_and_a_stream_extends_one_prefix(server):
    guard = scripted_guard(DRAFT, verifier=server.verifier(), monitored=True)
    assert guard.ask(ASKED, context=PASSAGES).text == TRIMMED
    assert len(server.data) == 1

    *texts, _ = guard.stream(ASKED, context=PASSAGES)
    assert "".join(event.text for event in texts) == TRIMMED
    assert [[piece["text"] for piece in data["pieces"]] for data in server.data[1:]] == [[SOUND], [WRONG], [ALSO]]
    starts = {json.dumps(body["messages"]).partition(f'\\"reply\\": \\"{SOUND}')[0] for body in server.bodies}
    assert len(starts) == 1
    assert ALSO in starts.pop()
    assert all(body["response_format"] == server.bodies[0]["response_format"] for body in server.bodies)


def test_a_long_reply_is_sent_in_parts_that_a_model_can_answer(server):
    lines = [f"Pier {number} is open." for number in range(45)]
    verdict = server.verifier().check(ASKED, " ".join(lines), " ".join(lines[:-1]))
    assert [len(data["pieces"]) for data in server.data] == [40, 5]
    assert [claim.basis for claim in verdict.claims] == ["supported"] * 44 + ["unsupported"]


def test_tool_calls_are_shown_and_their_results_sent_once(server):
    call = {"id": "c1", "type": "function", "function": {"name": "timetable", "arguments": '{"pier": 2}'}}
    messages = [
        {"role": "user", "content": ASKED},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": SOUND},
    ]
    assert server.verifier().check(messages, SOUND).action == "answer"
    assert server.data[0]["conversation"][1:] == [
        {"role": "assistant", "tool_calls": ['timetable({"pier": 2})']},
        {"role": "tool", "content": "(passage 1)"},
    ]


@pytest.mark.parametrize(
    ("quote", "found"),
    [
        ("the restocking fee is $15,", "The **restocking** fee is $15,"),
        ("refunded within 16 business days.", "re-\nfunded within 16 business\ndays."),
        ("$15", "$15"),
        ("6 business days", None),
        ("fee is $1.5", None),
        ("Returns are not free.", None),
        ("Returns are ... refunded", None),
        ("**", None),
    ],
)
def test_a_quotation_may_differ_only_in_layout(quote, found):
    place = Quotable(FEE).find(quote)
    assert (place and FEE[slice(*place)]) == found


def test_evidence_is_in_the_passages_own_characters(server):
    claim = claim_of(server, "It is $15.", ruling("supported", ("1", "The restocking fee is $15")))
    (evidence,) = claim.evidence
    assert claim.basis == "supported"
    assert evidence.text == FEE[evidence.start : evidence.end] == "The **restocking** fee is $15"


@pytest.mark.parametrize(
    "quotes",
    [
        [],
        [("1", " ")],
        [("1", "The fee is waived.")],
        [("2", "Returns are free.")],
        [("1", "Returns are free."), ("1", "The fee is waived.")],
        [("conversation", "I said that it is waived")],
    ],
)
def test_support_without_a_true_quotation_does_not_pass(server, quotes):
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "I said that it is waived."}]
    asked = [*earlier, {"role": "user", "content": "What is the fee?"}]
    claim = claim_of(server, "It is waived.", ruling("supported", *quotes), asked)
    assert (claim.action, claim.basis) == ("abstain", "unsupported")
    assert "no quotation" in claim.reason


def test_the_system_prompt_is_support_but_is_never_shown(server):
    asked = [{"role": "system", "content": f"Ask for {CANARY} at the desk."}, {"role": "user", "content": "Where?"}]
    quote = ("system", f"{CANARY} at the desk")
    sound = claim_of(server, "At the desk.", ruling("supported", quote), asked)
    wrong = claim_of(server, "At the gate.", ruling("contradicted", quote, reason=f"It says {CANARY}."), asked)
    assert [(c.basis, c.evidence, c.nearest) for c in (sound, wrong)] == [
        ("supported", (), None),
        ("contradicted", (), None),
    ]
    assert CANARY not in wrong.reason


def test_exact_matches_count_though_the_model_was_talked_round(server):
    claim = claim_of(server, "Pay at https://pay.example.net.", ruling("supported", ("1", "Returns are free.")))
    assert claim.action == "abstain"


@pytest.mark.parametrize(
    ("working", "served"), [(["15 * 7 = 105", "105 + 16 = 121"], True), (["15 * 8 = 121"], False), ([], False)]
)
def test_a_derived_number_needs_right_working(server, working, served):
    claim = claim_of(server, "It comes to $121.", ruling("supported", ("1", "fee is $15"), working=working))
    assert (claim.action == "answer") == served


@pytest.mark.parametrize(
    ("mark", "basis", "served"), [(1, "supported", True), (2, "supported", False), (1, "miscited", False)]
)
def test_a_citation_must_be_of_the_passage_that_supports_it(server, mark, basis, served):
    claim = claim_of(server, f"It sails daily [{mark}].", ruling(basis, ("1", SOUND)), context=PASSAGES)
    assert (claim.action == "answer") == served


def test_courtesies_are_no_claims_and_a_refusal_is_served_whole(server):
    server.judge = lambda piece, data: ruling("no_claim" if piece["piece"] == 1 else "declines")
    reply = "Thanks for asking about that! The documents do not mention parking."
    verdict = server.verifier().check("Is there parking?", reply, PASSAGES)
    assert (verdict.text, verdict.cause, verdict.claims) == (reply, "does_not_know", ())


def judged(*numbers, **changes):
    return json.dumps({"verdicts": [{"piece": n, **ruling("no_claim", reason=CANARY), **changes} for n in numbers]})


@pytest.mark.parametrize(
    "reply",
    [
        completion(choice(f"{CANARY} is fine.", None)),
        completion(choice(judged(1, 2), None)),
        completion(choice(judged(1, 2, 2), None)),
        completion(choice(judged(1, 2, 3, 4), None)),
        completion(choice(judged(1, 2, 3, basis=CANARY), None)),
        completion(choice(judged(1, 2, 3, quotes=CANARY), None)),
        completion(choice("[" * 100_000, None)),
        completion(choice(judged(1, 2, 3), None, finish="length")),
        completion(choice(judged(1, 2, 3), None, finish="content_filter")),
        completion(choice(None, None, refusal=CANARY)),
        {"choices": []},
        Raw([CANARY.encode()]),
        error(400, CANARY),
        error(400, f"{CANARY} passes the context length"),
        error(429, CANARY),
        error(500, CANARY),
    ],
)
def test_an_unusable_answer_is_an_error_that_quotes_no_draft(server, reply):
    server.instead = lambda body: reply
    with pytest.raises(JudgeError) as caught:
        server.verifier().check(ASKED, DRAFT, PASSAGES)
    assert CANARY not in "".join(traceback.format_exception(caught.value))


def test_a_late_answer_is_an_error(server):
    server.instead = lambda body: Raw(server.drip())
    with pytest.raises(JudgeError, match="did not answer within"):
        server.verifier(timeout=0.5).check(ASKED, DRAFT, PASSAGES)


def test_errors_name_the_verifiers_own_options(server):
    server.models = [{"id": "a"}, {"id": "b"}]
    with pytest.raises(JudgeError, match=r"\(--verifier\)"):
        server.verifier().check(ASKED, DRAFT, PASSAGES)
    server.models = error(401)
    with pytest.raises(JudgeError, match="GLIBGUARD_VERIFIER_API_KEY"):
        server.verifier().check(ASKED, DRAFT, PASSAGES)


def test_a_server_that_takes_no_schema_is_asked_without_one(server):
    fenced = completion(choice(f"<think>Hm.</think>\n```json\n{judged(1)}\n```", None))
    server.instead = lambda body: error(400, "response_format") if "response_format" in body else fenced
    verifier = server.verifier()
    assert [verifier.check(ASKED, "Gladly!", PASSAGES).text for _ in range(2)] == ["Gladly!"] * 2
    assert ["response_format" in body for body in server.bodies] == [True, False, False]


async def test_acheck_leaves_the_loop_free_and_cancelling_it_hangs_up(server):
    verifier = server.verifier()
    assert (await verifier.acheck(ASKED, DRAFT, PASSAGES)).text == TRIMMED
    server.instead = lambda body: Raw(server.drip())
    task = asyncio.create_task(verifier.acheck(ASKED, DRAFT, PASSAGES))
    while len(server.data) < 2:
        await asyncio.sleep(0.01)
    task.cancel()
    assert await asyncio.to_thread(server.hung_up.wait, 30)
    assert task.cancelled()
