"""Releasing claims while the draft is written, and stopping a draft that is sure to be withheld."""

from collections import Counter

import pytest
from drafts import ASKED, DOUBT, PASSAGES, POLICIES, SOUND, TURNS, WRONG, seeded
from hypothesis import given
from hypothesis import strategies as st
from readers import ScriptedReader, scripted_verifier
from scripted import scripted_guard, written

from glibguard import BackendError, GhostGuard, InputError, JudgeError, TextEvent
from glibguard.claims import pieces
from glibguard.locators.base import Location
from glibguard.turn.sampling import Branches


def guarded(reply, reader=None, **settings):
    return scripted_guard(written(reply, DOUBT), verifier=scripted_verifier(reader), monitored=True, **settings)


def released(guard, question=ASKED, **options):
    """The texts of a stream, and its verdict."""
    *texts, last = guard.stream(question, **options)
    return [event.text for event in texts], last.verdict


@pytest.mark.slow
def test_a_stream_and_a_stopped_draft_give_the_text_of_the_whole_draft():
    seen = Counter()

    @seeded(200)
    @given(TURNS, st.sampled_from(POLICIES))
    def holds(turn, policy):
        expected = turn.verdict(**policy)
        # A stream that had released anything else would raise.
        texts, streamed = released(turn.guard(**policy), turn.question, context=turn.context)
        asked = turn.guard(**policy).ask(turn.question, context=turn.context)
        assert "".join(texts) == streamed.text == asked.text == expected.text
        assert streamed.action == asked.action == expected.action
        if expected.action != "abstain":
            assert streamed == asked == expected
        seen["early"] += len(texts) > 1
        seen["early gap"] += "[withheld]" in "".join(texts[:-1])
        seen["early and sampled"] += len(texts) > 1 and expected.usage.samples > 0
        seen["stopped"] += len(asked.draft) < len(turn.reply)

    holds()
    assert min(seen.values()) >= 1, seen


def test_each_claim_leaves_once_the_next_has_begun():
    texts, verdict = released(guarded(f"{SOUND[0]} [1] {SOUND[1]} {WRONG} {SOUND[2]} {SOUND[3]}"), context=PASSAGES)
    assert texts == [f"{SOUND[0]} [1]", f" {SOUND[1]}", f" [withheld] {SOUND[2]}", f" {SOUND[3]}"]
    assert verdict.cause == "trimmed"


def test_a_fact_in_doubt_is_sampled_once_and_does_not_hold_up_the_rest():
    guard = guarded(
        "It is red. Its cook is Ed Quill. It is old. It is slow.",
        branches=lambda *_: " Ed Quill.",
        policy=GhostGuard(sample_above=0.0, flag_above=0.999, abstain_above=0.9999),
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
    class Failing(ScriptedReader):
        def read(self, request, pieces):
            if any("Zorblax" in piece.text for piece in pieces):
                raise RuntimeError(WRONG)
            return super().read(request, pieces)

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
    lengths, split = [], pieces.split_blocks
    monkeypatch.setattr(pieces, "split_blocks", lambda reply: lengths.append(len(reply)) or split(reply))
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
    read = set()

    class Watched(ScriptedReader):
        def read(self, request, pieces):
            read.update(piece.text for piece in pieces if not finished)
            return super().read(request, pieces)

    guard, finished = guarded(" ".join(SOUND), Watched()), []
    guard.backend.concurrency, opening = concurrency, guard.backend.open

    def open_and_mark(requests):
        session = opening(requests)
        run = session.run
        session.run = lambda on_written, _: run(lambda *written: finished.append(True) or on_written(*written))
        return session

    guard.backend.open = open_and_mark
    assert guard.ask(ASKED, context=PASSAGES).action == "answer"
    assert len(read) == verified_early
