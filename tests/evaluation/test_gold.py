import csv

import numpy as np
import pytest

from glibguard.cli.files import read_questions
from glibguard.errors import InputError
from glibguard.evaluation.datasets import convert
from glibguard.grading.grader import Grader


@pytest.fixture
def read(tmp_path):
    def read(delimiter=",", question="When did it land?", **cells):
        with (tmp_path / "q.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=delimiter).writerows([["question", *cells], [question, *cells.values()]])
        return read_questions(str(tmp_path / "q.csv"), None, None)[0]

    return read


@pytest.mark.parametrize("items", [["1969", "1970"], [1969, 1970], ["it's", 'a "b", c', "d|e]"], ["a long name"] * 20])
def test_lists_as_numpy_prints_them_keep_their_items(read, items):
    squad = {"text": np.array(items, dtype=object), "answer_start": np.array([0], dtype=np.int32)}
    for cell in (np.array(items), items, squad):
        assert read(answers=cell).answers == tuple(map(str, items))


def test_nested_lists_as_numpy_prints_them(read):
    turns = np.array([{"question": "Who?", "answer": "Ada"}] * 2)
    example = read(history=turns, answer="In May 1969.", wrong_spans=np.array([[3, 6], [7, 11]]))
    assert (len(example.history), example.wrong_spans) == (4, ((3, 6), (7, 11)))


@pytest.mark.parametrize("column", ["answers", "answer", "Expected answer"])
@pytest.mark.parametrize(
    ("cell", "delimiter", "right", "wrong"),
    [
        ("78,37", ";", "78.37", "37"),
        ("-0,125 °C", ";", "-0.125 °C", "125 °C"),
        ("€1.234,50", ";", "€1,234.5", "€1.234"),
        ("1.234.567", ";", "1,234,567", "1.234"),
        ("78,37|78,4", ";", "78.4", "78"),
        ("78.37", ";", "78.37", "7837"),
        ("1,3-butadiene", ";", "1,3-butadiene", "1.3"),
        ("8 849 m", ",", "8,849 m", "849 m"),
        ("1,234", ",", "1234", "1.234"),
        ("1969-07-20 00:00:00", ",", "20 July 1969", "21 July 1969"),
        ("1969-07-20T00:00:00.000Z", ",", "July 20, 1969", "July 21, 1969"),
        ("7/20/1969 0:00", ",", "20 July 1969", "20 June 1969"),
        ("20-Jul-1969", ",", "20 July 1969", "20 July 1970"),
        ("1969", ",", "1969", "1970"),
        ('["25404"]', ",", "25404", "1969"),
    ],
)
def test_a_rewritten_gold_answer_grades_as_the_original(read, column, cell, delimiter, right, wrong):
    example = read(delimiter, **{column: cell})
    assert [Grader().label(example, f"It is {reply}.") for reply in (right, wrong)] == [True, False]


@pytest.mark.parametrize(
    ("cell", "delimiter", "cause"),
    [
        *((date, ",", "year or century") for date in ("7/20/69", "20.07.69", "20-Jul-69", "Jul-69", "7/20/69 0:00")),
        ("25404", ",", "serial number"),
        ("-14256000000", ",", "serial number"),
        ("78,37", "\t", "one number or two"),
        ("1.234", ";", "Write 1234 or 1.2340"),
        ("1,234", ";", "Write 1234 or 1.2340"),
        ("#NAME?", ",", "rounded or lost"),
        ("['a' 'b' ... 'y' 'z']", ",", "not a whole one"),
        ("[Ada, Bo]", ",", "looks like a list"),
    ],
)
def test_a_gold_answer_that_takes_a_guess_is_refused(read, cell, delimiter, cause):
    assert cause in read(delimiter, answers=cell).problem
    with pytest.raises(InputError, match="Line 2"):
        read(delimiter, answer=cell)


@pytest.mark.parametrize("question", ["How high is it?", "When Ada sold the farm, how much did she get?"])
def test_a_large_number_is_no_date_unless_one_is_asked_for(read, question):
    assert read(question=question, answers="25404").answers == ("25404",)


@pytest.mark.parametrize(
    ("choices", "cell", "gold"),
    [("Rome|Paris", "B", "Paris"), ("Rome|Paris", "(a)", "Rome"), ("C|B|A", "A", "A"), ("2|1", "1", "1")],
)
def test_a_letter_names_a_choice_unless_it_is_one(read, choices, cell, gold):
    assert read(choices=choices, answers=cell).answers == (gold,)


@pytest.mark.parametrize(("cell", "cause"), [("1", "from 0 or from 1"), ("C", "not one of"), ("Oslo", "not one of")])
def test_a_gold_answer_that_no_choice_matches_is_refused(read, cell, cause):
    assert cause in read(choices="Rome|Paris", answers=cell).problem


def test_a_logged_reply_is_never_taken_for_the_gold_answer_beside_it(read):
    example = read(answer="In 1970.", expected_answer="1969")
    assert (example.answer, example.answers) == ("In 1970.", ("1969",))
    for column in ("target", "SME answer", "prediction"):
        with pytest.raises(InputError, match="`answer` may be the gold answer, or a logged reply"):
            read(answer="In 1970.", **{column: "1969"})
    assert read(answer="1969", answer_type="year").answers == ("1969",)


def test_bioasq_asks_each_question_once():
    pairs = [("Which gene?", "TP53"), ("Which drug?", "Aspirin"), ("Which gene?", "p53"), ("Which gene?", "TP53")]
    rows = [{"question": question, "text": f"<answer> {answer} <context> A study."} for question, answer in pairs]
    asked = sorted((example.question, example.answers) for example in convert("bioasq", rows))
    assert asked == [("Which drug?", ("Aspirin",)), ("Which gene?", ("TP53", "p53"))]
