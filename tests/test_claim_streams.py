"""Releasing claims while the draft is written, and stopping a draft that is sure to be withheld."""

import random
from collections import Counter

import pytest
from glibguard.method import replies, settling
from scripted import Literal, scripted_guard, written

from glibguard import BackendError, GhostGuard, InputError, JudgeError, TextEvent, Verifier
from glibguard.engine.sampling import Branches
from glibguard.locators.base import Location

ASKED = "Tell me about the ferry."
SOUND = ["The ferry sails daily.", "It carries bicycles.", "Tickets are sold on board.", "Its master is Ada Lind."]
WRONG = "Captain Zorblax commands it."
PASSAGES = [" ".join(SOUND), "It was built in 1998 by J. Holm. It covers: theft"]
#: The surprise of the words in doubt, from what a few samples settle to what is hopeless.
DOUBT = {"Zorblax": 7.0, "Quill": 2.2, "Oslo": 1.6, "1912": 2.6, "Bergen": 3.2}
SENTENCES = [
    *SOUND * 3,
    *(
        WRONG,
        "Its cook is Ed Quill.",
        "It calls at Oslo.",
        "It sank in 1912.",
        "People like Bergen.",
        "It is in Narvik.",
    ),
    *("It was built in 1998 by J. Holm.", "I hope this helps!", "No.", "Yes.", "I don't know.", "Is it red?"),
    *("The seats come to 12 + 30 = 44.", "It carries bicycles. [1]", "It carries bicycles. (see passage 2)"),
]
BLOCKS = [
    *["{0}", "{0} {1}", "{0} {1} {2}"] * 3,
    *("- {0}\n- {1} {2}", "1. {0}\n2. {1}\n3. {2}", "> {0} {1}", "## Zorblax", "# The ferry", "**The ferry is red**"),
    *("It covers:\n- theft\n- {0} {1}", "It was sunk in Oslo:", "Here is the list:", "```python\nQuill = 1\n```"),
    *("| Boat. Name | Port |\n|---|---|\n| Selma | Oslo |\n| Ada | {0} |", "```\n{0} {1}\n```"),
    '```json\n{{"about": "{0} {1}", "cook": "Quill"}}\n```',
]
QUESTIONS = [*[ASKED] * 4, "Who commands the ferry?", "When did it sink?", "Is the ferry red?", "What is the ferry?"]
POLICIES = [
    *[{}] * 6,
    *({"flag_above": None}, {"abstain_on_asides": True}, {"require_support": True}, {"abstain_above": None}),
    *({"branch": False}, {"max_samples": 0}, {"min_samples": 2}),
]


def guarded(reply, classifier=None, **settings):
    draft = written(reply, DOUBT) if isinstance(reply, str) else reply
    return scripted_guard(draft, verifier=Verifier(classifier or Literal()), monitored=True, **settings)


def released(guard, question=ASKED, **options):
    """The texts of a stream, and its verdict."""
    *texts, last = guard.stream(question, **options)
    return [event.text for event in texts], last.verdict


def generated(seed):
    rng = random.Random(seed)
    blocks = [rng.choice(BLOCKS).format(*rng.choices(SENTENCES, k=3)) for _ in range(rng.randint(1, 6))]
    reply = rng.choice(["", "", "", "", " ", f"<think>{WRONG} Hmm.</think>\n"]) + rng.choice(["\n", "\n\n"]).join(
        blocks
    )
    draft = written(reply, DOUBT)

    def branches(request, fork, number):
        same = "".join(draft.trace.tokens[fork.at : fork.at + fork.max_new_tokens])
        return random.Random(f"{seed} {fork.at} {number}").choice([same, same, " Narvik.", " Tromsø.", " 1998.", " a"])

    settings = {"samples": rng.choices([reply, *SENTENCES], k=3), "branches": branches}
    options = {"context": rng.choice([None, PASSAGES])}
    return draft, {**settings, "policy": GhostGuard(**rng.choice(POLICIES))}, rng.choice(QUESTIONS), options


def test_a_stream_and_a_stopped_draft_give_the_text_of_the_whole_draft():
    seen = Counter()
    for seed in range(200):
        draft, settings, question, options = generated(seed)
        expected = guarded(draft, **settings).ask(question, whole_draft=True, **options)
        # A stream that had released anything else would raise.
        texts, streamed = released(guarded(draft, **settings), question, **options)
        asked = guarded(draft, **settings).ask(question, **options)
        assert "".join(texts) == streamed.text == asked.text == expected.text, seed
        assert streamed.action == asked.action == expected.action, seed
        if expected.action != "abstain":
            assert streamed == asked == expected, seed
        seen["early"] += len(texts) > 1
        seen["early gap"] += "[withheld]" in "".join(texts[:-1])
        seen["early and sampled"] += len(texts) > 1 and expected.usage.samples > 0
        seen["stopped"] += len(asked.draft) < len(draft.text)
    assert min(seen.values()) >= 3, seen


def test_each_claim_leaves_once_the_next_has_begun():
    texts, verdict = released(guarded(f"{SOUND[0]} [1] {SOUND[1]} {WRONG} {SOUND[2]} {SOUND[3]}"), context=PASSAGES)
    assert texts == [f"{SOUND[0]} [1]", f" {SOUND[1]}", f" [withheld] {SOUND[2]}", f" {SOUND[3]}"]
    assert verdict.cause == "trimmed"


def test_a_fact_in_doubt_is_sampled_once_and_does_not_hold_up_the_rest():
    guard = guarded(
        "It is red. Its cook is Ed Quill. It is old. It is slow.",
        branches=lambda *_: " Ed Quill.",
        policy=GhostGuard(sample_above=0.0, flag_above=0.99, abstain_above=0.999),
    )
    assert released(guard)[0] == ["It is red.", " Its cook is Ed Quill.", " It is old.", " It is slow."]
    assert [type(asked) for asked in guard.backend.asked] == [Branches]


@pytest.mark.parametrize(
    ("reply", "settings", "options"),
    [
        ("", {"policy": GhostGuard(flag_above=None)}, {}),
        ("", {"policy": GhostGuard(require_support=True)}, {}),
        ("", {}, {"tools": [{"name": "look_up"}]}),
        ("", {}, {"choices": ["daily", "weekly"]}),
        ("", {}, {"live": None}),
        ("<think>It is a boat. It floats.</think>", {}, {}),
    ],
)
def test_nothing_is_early_while_the_rest_could_take_it_back(reply, settings, options):
    reply += " ".join(SOUND)
    assert released(guarded(reply, **settings), context=PASSAGES, **options)[0] == [reply]


def test_a_locator_of_ones_own_sees_only_the_finished_reply():
    class Last:
        seen = ()

        def locate(self, turn, reply):
            self.seen += (reply,)
            return [Location(reply.rindex(" ") + 1, len(reply) - 1)]

    locator, reply = Last(), " ".join(SOUND)
    assert released(guarded(reply, locator=locator), "Who is its master?", context=PASSAGES)[0] == [reply]
    assert locator.seen == (reply,)


def test_a_verifier_that_fails_in_the_middle_is_an_error():
    class Failing(Literal):
        def probabilities(self, pairs):
            if any("Zorblax" in claim for _, claim in pairs):
                raise RuntimeError(WRONG)
            return super().probabilities(pairs)

    guard, shown = guarded(f"{SOUND[0]} {WRONG} {SOUND[1]} {SOUND[2]}", Failing()), []
    with pytest.raises(JudgeError) as raised:
        for event in guard.stream(ASKED, context=PASSAGES):
            shown.append(event)
    assert shown == [TextEvent(SOUND[0])]
    assert "Zorblax" not in str(raised.value)


def test_text_that_turns_out_to_be_reasoning_breaks_the_stream():
    with pytest.raises(BackendError, match="Discard"):
        list(guarded(f"{SOUND[0]} {SOUND[1]}</think>{SOUND[2]} {WRONG}").stream(ASKED, context=PASSAGES))


async def test_a_lost_turn_is_stopped_unless_the_whole_draft_is_wanted():
    reply, options = f"{WRONG} {' '.join(SOUND)}", {"context": PASSAGES}
    guard, question = guarded(reply), "Who commands the ferry?"
    stopped = [
        guard.ask(question, **options),
        await guard.aask(question, **options),
        *guard.ask_many([question], **options),
        released(guard, question, **options)[1],
    ]
    assert {(verdict.action, verdict.draft) for verdict in stopped} == {("abstain", f"{WRONG} The")}
    assert guard.ask(question, whole_draft=True, **options).draft == reply
    assert released(guard, question, whole_draft=True, **options)[1].draft == reply
    with pytest.raises(InputError, match="whole_draft"):
        guard.ask(question, whole_draft="no")


@pytest.fixture
def characters_read(monkeypatch):
    lengths, split = [], replies.split_statements
    for module in (replies, settling):
        monkeypatch.setattr(module, "split_statements", lambda q, reply: lengths.append(len(reply)) or split(q, reply))
    return lengths


def test_a_short_answer_is_read_once(characters_read):
    guarded("It was built in 1998 by J. Holm.\n").ask("Who built it?", context=PASSAGES)
    assert len(characters_read) == 1


def test_the_work_of_a_stream_is_linear(characters_read):
    work = []
    for repeats in (20, 80):
        characters_read.clear()
        texts, _ = released(guarded(" ".join(SOUND * repeats)), context=PASSAGES)
        assert len(texts) > 20
        work.append(sum(characters_read))
    assert work[1] < 5 * work[0]


@pytest.mark.parametrize(("concurrency", "verified_early"), [(1, 1), (8, 3)], ids=["local", "server"])
def test_on_a_server_claims_are_verified_while_the_next_is_written(concurrency, verified_early):
    read, claims = set(), ["Daily the ferry sails.", "Bicycles it carries.", "On board tickets are sold.", SOUND[0]]

    class Watched:
        def probabilities(self, pairs):
            read.update(one for _, claim in pairs for one in claims if one in claim and not finished)
            return [(1.0, 0.0)] * len(pairs)

    guard, finished = guarded(" ".join(claims), Watched()), []
    guard.backend.concurrency, opening = concurrency, guard.backend.open

    def open_and_mark(requests):
        session = opening(requests)
        run = session.run
        session.run = lambda on_written: run(lambda *written: finished.append(True) or on_written(*written))
        return session

    guard.backend.open = open_and_mark
    assert guard.ask(ASKED, context=PASSAGES).action == "answer"
    assert len(read) == verified_early
