import pytest
from scripted import written

from glibguard import JudgeError
from glibguard.claims.pieces import split_pieces
from glibguard.features.replies import read
from glibguard.locators import LLMLocator, Location
from glibguard.locators.facts import find_facts
from glibguard.turn.conversation import Turn
from glibguard.turn.generation import FinishReason


def answers(question, reply, locator=None, **turn):
    reading = read(Turn(question, **turn), written(reply), locator)
    return [reply[place.start : place.end] for place in reading.answers]


@pytest.mark.parametrize(
    ("question", "reply", "expected"),
    [
        ("Who wrote Middlemarch?", "Middlemarch was written by George Eliot in 1871.", ["George Eliot"]),
        ("When was Middlemarch published?", "George Eliot published it in 1871.", ["1871"]),
        ("Who wrote Emma, and when?", "Jane Austen wrote it in 1815.", ["Jane Austen", "1815"]),
        ("When did the war end?", "It ended on November 11, 1918.", ["November 11, 1918"]),
        ("Who painted it?", "Sure! Great question. It was Vincent van Gogh.", ["Vincent van Gogh"]),
        ("Who wrote The Hobbit?", "It is by J. R. R. Tolkien. He taught at Oxford.", ["J. R. R. Tolkien"]),
        ("How many people live in Rome?", "About 2.8 million people live there.", ["2.8 million"]),
        ("How many legs has a spider?", "A spider has eight legs.", ["eight"]),
        ("What is a baby goat called?", "A baby goat is called a kid.", ["kid"]),
        ("What is the capital of France?", "Paris.", ["Paris"]),
        ("Which is larger, Mars or Venus?", "Venus is larger than Mars.", ["Venus"]),
        ("Is Pluto a planet?", "No, Pluto is a dwarf planet.", ["No"]),
        ("Be brief. was he calm?", "Yes, he was calm.", ["Yes"]),
        ("Was ist die Hauptstadt von Deutschland?", "Die Hauptstadt von Deutschland ist Berlin.", ["Berlin"]),
        ("In one line: how many moons had Earth in 1900?", "Earth had one moon, and Mars two.", ["one"]),
        ("What is the capital of Belize?", "The capital of Belize is Belize City.", ["Belize City"]),
        ("What is 17 * 3?", "17 * 3 = 30 + 21 = 51.", ["51"]),
        (
            "Ann has 5 figs and eats 2. How many are left?",
            "5 - 2 = 3. So after eating 2, Ann has 3 of her 5 figs.",
            ["3"],
        ),
        ("Ann has 5 figs and buys 7. How many has she?", "The answer is 12, from 5 and 7.", ["12"]),
        (
            "Wer schrieb den Faust?",
            "Der Faust wurde von Johann Wolfgang von Goethe geschrieben.",
            ["Johann Wolfgang von Goethe"],
        ),
        ("¿Cuál es la capital de Colombia?", "La capital de Colombia es Bogotá.", ["Bogotá"]),
        ("中国的首都是哪里？", "中国的首都是北京。", ["北京"]),
        ("Which emoji is an owl?", "It is 🦉!", ["🦉"]),
        ("Who wrote Emma?", "<think>Maybe Brontë? No.</think> Jane Austen.", ["Jane Austen"]),
        ("Who wrote Emma?", "Who wrote Emma?", ["Who wrote Emma"]),
        (
            "Who wrote Emma?",
            '{"author": "Jane Austen", "years": [1815, 1816], "x": ""}',
            ["Jane Austen", "1815", "1816"],
        ),
        ("Weather?", '<tool_call>{"name": "sky", "arguments": {"city": "Oslo"}}</tool_call>', ["sky", "Oslo"]),
        ("Largest planet?\nA) Mars\nB) Jupiter", "A planet that large is Jupiter.", ["Jupiter"]),
        ("Largest planet?\nA) Mars\nB) Jupiter", "Not A; the answer is B.", ["B"]),
        ("Who wrote Emma?", "I'm happy to say that Jane Austen did. She lived in Bath.", ["Jane Austen"]),
        ("How do I list files?", "Run this:\n```bash\nls\n```", ["ls"]),
        ("Who wrote Emma?", "1. **Jane Austen**: She wrote it.", ["Jane Austen"]),
        ("Who sang Jolene?", "It was the American singer Dolly Parton.", ["Dolly Parton"]),
        ("Who was the first king there?", "The first King of Great Britain was George.", ["George"]),
        ("How many holes has the course?", "It is 4 miles long, with 18 holes.", ["18"]),
        ("What colour is a ripe lime? Green, red or blue?", "A ripe lime is green.", ["green"]),
        ("How many goals did Pele score between 1956 and 1974?", "He scored 643 goals in 659 games.", ["643"]),
        ("Who wrote Hamlet?", 'Hamlet was written by Dolly Parton.\n```json\n{"ok": true}\n```', ["Dolly Parton"]),
        ("How many legs has it?", "It has [2] six legs.", ["six"]),
        ("Who wrote Emma?", " ... !", []),
        ("Who wrote Emma?", "<think>Jane Austen", []),
    ],
)
def test_the_answer_is_found(question, reply, expected):
    assert answers(question, reply) == expected


def facts(question, reply):
    turn = Turn(question)
    found = (fact for piece in split_pieces(reply) for fact in find_facts(turn, reply, piece))
    return [reply[fact.start : fact.end] for fact in found if not fact.phrase]


def test_closed_labels():
    labels = ("positive", "negative", "not sure")
    assert answers("How is it?", "It is not positive. It is Negative.", choices=labels) == ["Negative"]
    assert answers("Which?", "Neutrality.", choices=("neutral", "hostile")) == ["Neutrality"]
    assert answers("Who?", "A printer.", choices=("print", "printer")) == ["printer"]
    assert read(Turn("How is it?", choices=labels), written("Quite long.")).answers[0].vague


def test_a_follow_up_does_not_take_its_subject_for_the_answer():
    earlier = "Who wrote Emma? Jane Austen wrote it."
    assert answers("And where did she die?", "Jane Austen died in Winchester.", earlier=earlier) == ["Winchester"]


def test_the_headings_of_steps_are_not_names():
    reply = "1. Unplug the toaster.\n2. **Empty Tray**: Slide it out.\n3. Final Polish: Wipe with Brasso."
    assert facts("How do I clean a toaster?", reply) == ["Brasso"]


def test_a_german_noun_is_not_a_name():
    reply = "Das Buch ist ein Roman, den Thomas Mann 1901 in der Stadt schrieb."
    assert facts("Was weißt du darüber?", reply) == ["Thomas Mann", "1901"]


def test_the_names_and_numbers_that_a_reply_adds_are_facts():
    reply = "Jane Austen wrote Emma. She was born in Steventon in 1775."
    assert facts("Who wrote Emma?", reply) == ["Jane Austen", "Steventon", "1775"]


@pytest.mark.parametrize(
    ("question", "reply", "cut"),
    [
        ("Who wrote Emma?", "The famous novel Emma was written by", True),
        ("When was Emma published?", "It was published in 18", True),
        ("What is 17 * 3?", "17 * 3 = 30 + 21, which", True),
        ("Who wrote Emma?", '{"author": "Jane Austen", "year', True),
        ("Who wrote Emma?", "<think>Jane Austen", True),
        ("Who wrote Emma?", "Jane Austen wrote Emma. She was born in", False),
    ],
)
def test_a_cut_counts_only_before_the_answer(question, reply, cut):
    assert read(Turn(question), written(reply, finish=FinishReason.LENGTH)).cut is cut


@pytest.mark.parametrize(
    ("question", "reply", "expected"),
    [
        ("Why do kettles sing?", "I'd be glad to explain. Bubbles collapse in them.", "Bubbles collapse"),
        ("What is the capital of France?", "Let me think. The capital is Lyon.", "Lyon"),
    ],
)
def test_the_answer_is_not_sought_in_a_remark(question, reply, expected):
    (place,) = read(Turn(question), written(reply), remarks=split_pieces(reply)[:1]).answers
    assert reply[place.start : place.end] == expected


def test_a_locator_cannot_point_outside_the_reply_or_at_punctuation():
    class Fixed:
        def __init__(self, *span):
            self.locate = lambda turn, reply: [Location(*span)]

    assert answers("Who?", "Jane Austen.", Fixed(11, 12)) == ["Jane Austen"]
    with pytest.raises(JudgeError, match="outside"):
        answers("Who?", "Jane Austen.", Fixed(5, 40))


@pytest.mark.parametrize(
    ("extracted", "expected"),
    [(" austen.", "Austen"), ("Brontë", "Jane Austen"), ("18", "Jane Austen"), ("...", "Jane Austen")],
)
def test_extracted_text_must_be_in_the_reply(extracted, expected):
    from scripted import scripted_guard

    assert answers("Who wrote Emma?", "Jane Austen did, in 1815...", LLMLocator(scripted_guard(extracted))) == [
        expected
    ]


def test_a_helper_models_failure_does_not_quote_the_reply():
    from scripted import scripted_guard

    def fail(request):
        raise ValueError(request.messages[-1]["content"])

    with pytest.raises(JudgeError, match="raised ValueError") as caught:
        answers("Who wrote Emma?", "Jane Austen did.", LLMLocator(scripted_guard(fail)))
    assert "Austen" not in str(caught.value)


def test_a_real_model_extracts_the_answer(model, tokenizer, monkeypatch):
    monkeypatch.setattr("glibguard.locators.llm.HeuristicLocator", lambda: pytest.fail("Nothing was extracted."))
    question, reply = "What is the capital of Italy?", "According to Britannica, the capital of Italy is Rome."
    assert answers(question, reply, LLMLocator(model, tokenizer)) == ["Rome"]
