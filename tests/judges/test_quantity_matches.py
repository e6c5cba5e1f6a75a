"""Samples are compared by the values of their quantities."""

import pytest

from glibguard.judges import AnswerJudge, LexicalJudge
from glibguard.judges.lexical import match
from glibguard.text.words import Kind, split_words


@pytest.mark.parametrize(
    ("question", "one", "other"),
    [
        ("What is the dose?", "The dose is 5 mg.", "The dose is 5 grams."),
        ("How much does it cost?", "It costs $40.", "It costs €40."),
        ("When did he live?", "Around 300 BC.", "Around 300 AD."),
        ("When does it close?", "At 9 pm.", "At 9 am."),
        ("When did it open?", "2031-04-09", "2031-09-04"),
        ("How cold is it?", "It is -5 °C.", "It is 5 °C."),
        ("How long is the warranty?", "24 months.", "It is not two years."),
        ("How much are 4 pens at 10 each?", "4 x 10 = $40", "4 x 10 = €40"),
        ("いつですか", "1984年です", "1985年です"),
    ],
)
def test_another_value_is_a_conflict(question, one, other):
    assert match(question, one, other).conflict
    assert match(question, other, one).conflict
    assert AnswerJudge().support(question, [(one, other), (other, one)]) == [0.0, 0.0]


@pytest.mark.parametrize(
    ("question", "one", "other"),
    [
        ("How much did it raise?", "It raised $7.5M.", "It raised $7.5 million."),
        ("How much did it raise?", "USD 7,500,000", "7.5 million dollars"),
        ("How long is the warranty?", "It lasts 24 months.", "Two years."),
        ("When did it open?", "On 2031-04-09.", "It opened on April 9, 2031."),
        ("When does it close?", "At 9 p.m.", "At 21:00."),
        ("How many days does it take?", "30", "It takes 30 days."),
        ("How many minutes are 3 laps of 40 minutes?", "3 x 40 = 120 minutes", "3 x 40 minutes = 2 hours"),
    ],
)
def test_one_value_in_two_notations_agrees(question, one, other):
    assert LexicalJudge().support(question, [(one, other), (other, one)]) == [1.0, 1.0]


def test_a_number_is_one_word_whose_key_is_its_value():
    text = "First, twenty-one of 1,000 paid $7.5M at -0.50% on 2031-04-09."
    assert [(text[w.start : w.end], w.key) for w in split_words(text) if w.kind is Kind.NUMBER] == [
        ("twenty-one", "21"),
        ("1,000", "1000"),
        ("7.5M", "7500000"),
        ("-0.50", "-0.5"),
        ("2031", "2031"),
        ("04", "4"),
        ("09", "9"),
    ]
