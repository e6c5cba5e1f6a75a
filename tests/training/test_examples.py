from training.labelled import EXAMPLES, read_written

SET = """=== set: bakery
--- passage: terms.md
Changes close at noon. Deliveries end at 6 pm.
--- question
When do changes close?
--- reply
⟨Hi!⟩ At ⟦noon ⇒ 6 pm ⇒ swap⟧. ⟪No more is known.⟫
"""


def test_each_fault_gives_one_wrong_twin_of_the_sound_reply(tmp_path):
    (tmp_path / "set.txt").write_text(SET, encoding="utf-8")
    ((sound, twin),) = read_written(tmp_path / "set.txt")
    assert (sound.text, sound.correct, sound.idle) == ("Hi! At noon. No more is known.", True, ((0, 3),))
    assert (twin.text[slice(*twin.wrong[0])], twin.correct, twin.kind) == ("6 pm", False, "swap")
    assert twin.text[slice(*twin.declines[0])] == "No more is known."


def test_every_example_reads_and_every_fault_changes_its_reply():
    families = [family for path in EXAMPLES.glob("*.txt") for family in read_written(path)]
    assert len(families) > 5000
    assert [sound.source for sound, *twins in families if any(twin.text == sound.text for twin in twins)] == []
