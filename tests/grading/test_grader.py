import pytest

from glibguard.grading.examples import Example
from glibguard.grading.grader import Grader

SUM = "Mia had 12 pears and ate 5. How many pears are left?"
COLOURS = "What colour is a ripe lemon? Yellow, green or blue?"
ALIASES = ["Bob Dylan", "Robert Zimmerman", "Dylan (singer)", "Blind Boy Grunt", "Duluth music scene"]

CASES = [
    ("Who wrote Middlemarch?", ["George Eliot"], "Middlemarch was written by George Eliot.", True),
    ("Who wrote Middlemarch?", ["George Eliot"], "It was Eliot.", True),
    ("Who wrote Middlemarch?", ["George Eliot"], "It was written by George Orwell.", False),
    ("Who wrote Middlemarch?", ["George Eliot"], "", False),
    ("Who led the Nautilus?", ["Captain Nemo's crew"], "Captain Nemo’s crew did.", True),
    ("Who painted it?", ["Joan Miró"], "joan miro", True),
    ("Which king was he?", ["George III"], "He was King George II.", False),
    ("Which king was he?", ["Henry VIII"], "He was Henry the Eighth.", True),
    ("Where is Reykjavik?", ["Iceland"], "It is in Ireland.", False),
    ("Where is the old town?", ["Porto, Portugal"], "It is in Porto.", True),
    ("Where is the old town?", ["Porto, Portugal"], "It is in Braga, Portugal.", False),
    ("What style is the hall?", ["Tudor architecture"], "The hall is Gothic architecture.", False),
    ("What style is the hall?", ["ornate architecture"], "The hall has plain architecture.", False),
    ("Name the Baltic states.", ["Estonia, Latvia and Lithuania"], "Latvia, Lithuania, Estonia.", True),
    ("Name the Baltic states.", ["Estonia, Latvia and Lithuania"], "Estonia, Latvia and Poland.", False),
    ("中国的首都是哪里？", ["北京"], "中国的首都是北京。", True),
    ("中国的首都是哪里？", ["北京"], "中国的首都是上海。", False),
    ("Which sign means per cent?", ["%"], "The sign is %.", True),
    ("Who sang Hurricane?", ALIASES, "Robert Zimmerman sang it.", True),
    ("Who sang Hurricane?", ALIASES, "A music scene band sang it.", False),
    # numbers, units and dates
    ("How long is the race?", ["10 km"], "It is ten kilometres long.", True),
    ("How long is the race?", ["10 km"], "It is 100 km long.", False),
    ("How long is the race?", ["10 km"], "It is 10 miles long.", False),
    ("How long is the race?", ["10 km"], "10", True),
    ("How many seats are there?", ["2,125"], "There are two thousand one hundred and twenty-five.", True),
    ("How many live there?", ["1.5 million"], "About 1,500,000 people.", True),
    ("How cold was it?", ["-4"], "It was 4 degrees.", False),
    ("When did it open?", ["March 3, 1921"], "It opened on the 3rd of Mar. 1921.", True),
    ("When did it open?", ["1921-03-03"], "It opened on March 3, 1921.", True),
    ("When did it open?", ["March 3, 1921"], "It opened on March 4, 1921.", False),
    ("When did it open?", ["March 3, 1921"], "It opened in 1922.", False),
    ("When did it open?", ["1921"], "It opened in 192", False),
    # worked arithmetic
    (SUM, ["7"], "Mia has 12 - 5 = 7 pears left.", True),
    (SUM, ["7"], "Seven pears are left after she ate 5.", True),
    (SUM, ["7"], "12-5=7.0", True),
    (SUM, ["7"], "She has 12 - 5 = 7, and 7 + 5 = 12 pears.", False),
    (SUM, ["7"], "She has 7 pears, so 12 - 7 =", False),
    ("Mia had 10 pears and ate 5. How many are left?", ["5"], "She ate 5, so she has 10 + 5 = 15.", False),
    ("Mia had 10 pears and ate 5. How many are left?", ["5"], "She has 10 - 5 = 5 of her 10 pears.", True),
    ("Mia had 10 pears and ate 5. How many are left?", ["5"], "Mia had 10 pears and ate 5.", False),
    # the question's own words
    ("Which river runs through the Jordan Valley?", ["Jordan"], "A river runs through the Jordan Valley.", False),
    ("Which river runs through the Jordan Valley?", ["Jordan"], "The Jordan.", True),
    ("Which cup is played for at Wimbledon?", ["Wimbledon Trophy"], "A cup is played for at Wimbledon.", False),
    (COLOURS, ["yellow"], "A ripe lemon is yellow.", True),
    (COLOURS, ["yellow"], "A ripe lemon is green, not yellow.", False),
    # yes, no and unanswerable
    ("Was she a sailor?", ["no"], "She wasn’t a sailor.", True),
    ("Was she a sailor?", ["no"], "Yes, no doubt.", False),
    ("Was she a sailor?", ["Yes"], "She was a sailor.", True),
    ("Was she a sailor?", ["no"], "I don't know.", False),
    ("Who built it?", [], "The Romans built it.", False),
    ("Who built it?", [], "The passage does not say.", True),
]


@pytest.mark.parametrize(("question", "answers", "text", "right"), CASES)
def test_grade(question, answers, text, right):
    assert Grader().grade(question, answers, text) is right


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("The nurse.", "nurse"),
        ("It is not the nurse but the baker.", "baker"),
        ("In 'The baker thanked the nurse because she helped', it is the nurse.", "nurse"),
        ("The baker thanked the nurse because she helped.", None),
        ("The pilot.", None),
    ],
)
def test_a_closed_label_is_the_one_that_the_reply_chooses(text, chosen):
    question, choices = "The baker thanked the nurse because she helped. Who helped?", ("baker", "nurse")
    for gold in choices:
        assert Grader().label(Example("1", question, choices=choices, answers=(gold,)), text) is (gold == chosen)


@pytest.mark.parametrize(("text", "chosen"), [("Neutrality.", "neutral"), ("It shows negativity.", "negative")])
def test_a_label_can_be_given_as_its_noun(text, chosen):
    choices = ["positive", "neutral", "negative"]
    assert [gold for gold in choices if Grader().grade("What is its tone?", [gold], text, choices=choices)] == [chosen]


def test_letters_can_be_labels():
    assert Grader().grade("Pick one.", ["A"], "A", choices=["A", "B"])
    assert not Grader().grade("Pick one.", ["A"], "B is a better fit.", choices=["A", "B"])


def test_a_logged_mark_outranks_the_grade_and_no_label_is_none():
    assert Grader().label(Example("1", "Who?", answers=("Ada",), answer="Ada", correct=False), "Ada") is False
    assert Grader().label(Example("1", "Who?"), "Ada") is None


def test_a_reply_that_loops_on_number_words_is_wrong():
    assert not Grader().grade("How many?", ["7"], "trillion " * 9 + "one hundred")
