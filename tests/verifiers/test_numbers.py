"""NumberIndex are compared with the evidence as values."""

import pytest

from glibguard.text.quantities import find_quantities
from glibguard.turn.conversation import Passage
from glibguard.verifiers.exact import Given
from glibguard.verifiers.numbers import NumberIndex

SAME = [
    ("$7.5M", "$7.5 million"),
    ("USD 7,500,000", "$7.5M"),
    ("7.5 million dollars", "US$7,500,000"),
    ("24 months", "2 years"),
    ("24-month", "two years"),
    ("93%", "93 percent"),
    ("ninety-three per cent", "93 %"),
    ("5000 mg", "5 grams"),
    ("1,5 kg", "1500 g"),
    ("1.234,50 €", "EUR 1,234.50"),
    ("200 kroner", "NOK 200"),
    ("40 zł", "PLN 40"),
    ("50 cents", "$0.50"),
    ("2031-04-09", "April 9, 2031"),
    ("Apr. 9, 2031", "9 April 2031"),
    ("9th of April 2031", "2031年4月9日"),
    ("9. April 2031", "04/09/2031"),
    ("1984年", "1984"),
    ("一九八四年", "1984"),
    ("三万五千", "35,000"),
    ("9 pm", "21:00"),
    ("9 p.m.", "21:0"),
    ("15%", "百分之十五"),
    ("noon", "12 PM"),
    ("300 BC", "公元前300年"),
    ("AD 79", "79 CE"),
    ("half an hour", "30 min"),
    ("1 1/2 cups", "1½ cups"),
    ("twenty-first", "21st"),
    ("two hundred and five", "205"),
    ("100 °C", "212 degrees Fahrenheit"),
    ("60 miles per hour", "60 mph"),
    ("5 business days", "five working days"),
    ("a dozen", "12"),
    ("two point five million", "2.5 million"),
]
DIFFERENT = [
    ("5 mg", "5 grams"),
    ("$40", "EUR 40"),
    ("$40", "€40"),
    ("CAD 40", "USD 40"),
    ("200 kroner", "200 zł"),
    ("300 BC", "300 AD"),
    ("$7.5M", "$7.5 billion"),
    ("24 months", "24 days"),
    ("9 am", "21:00"),
    ("April 9, 2031", "2031-09-04"),
    ("1984年", "1985年"),
    ("5 MB", "5 GB"),
    ("30 °C", "30 °F"),
    ("2.1.3", "2.1.4"),
    ("5 business days", "5 calendar days"),
]


@pytest.mark.parametrize(("one", "other"), SAME)
def test_notations_of_one_value_are_equal(one, other):
    (first,), (second,) = find_quantities(one), find_quantities(other)
    assert set(first.values) & set(second.values)
    assert NumberIndex([f"It is {one} now."]).lacking(f"That was {other}.") == []
    assert NumberIndex([f"It is {other} now."]).lacking(f"That was {one}.") == []


@pytest.mark.parametrize(("one", "other"), DIFFERENT)
def test_other_values_are_lacking(one, other):
    assert lacking(f"It is {one} now.", f"That was {other} then.") == [other]
    assert lacking(f"It is {other} now.", f"That was {one} then.") == [one]


def lacking(evidence, claim):
    return [claim[q.start : q.end] for q in Given((Passage(0, evidence),)).numbers.lacking(claim)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("One of us took vitamin B12 for COVID-19 in 3D.", []),
        ("First, ask for a second opinion.", []),
        ("Repeat steps 2 and 3 for 4 days (source 1).", ["4 days"]),
        ("It won 5 in 2019 and 3 at home, and 2 us.", ["5", "2019", "3", "2"]),
        ("The 5 may go, with 3 pies and hundreds of cups.", ["5", "3"]),
        ("It costs $5 a month for one year.", ["$5", "one year"]),
        ("It fell to -5 °C, from 3-4.", ["-5 °C", "3", "4"]),
        ("Order A-10432 has v2.1.3.", ["10432", "2.1.3"]),
    ],
)
def test_ordinary_words_and_names_are_no_numbers(text, expected):
    assert [text[q.start : q.end] for q in find_quantities(text)] == expected


@pytest.mark.parametrize(
    ("evidence", "implied", "not_implied"),
    [
        ("It has 10,076 staff.", "over 10,000", "10,000"),
        ("It has 10,076 staff.", "about 10,000", "under 10,000"),
        ("It has 1,960 staff.", "nearly 2,000", "over 2,000"),
        ("It has 96 staff.", "about 100", "about 200"),
        ("Sales were $1,098,000,000.", "$1.1 billion", "$1.2 billion"),
        ("Sales were $1,098,000,000.", "about $1 billion", "€1.1 billion"),
        ("Orders over $110 ship free.", "over $110", "over $100"),
        ("The race is 5 km long.", "3.1 miles", "5 miles"),
        ("It opened on 2031-04-09.", "April 2031", "May 2031"),
        ("It opened on 2031-04-09.", "2031", "2030"),
        ("It ran from 9 April 2030 to 1 May 2031.", "April 9", "April 9, 2031"),
        ("In 2031 it opened, on April 9.", "April 9, 2031", "April 9, 2032"),
        ("She was born in 1984.", "the 1980s", "the 1990s"),
        ("Take 5-10 mg.", "5 mg", "5 g"),
        ("It cost $5-10 million.", "$5 million to $10 million", "$5"),
        ("{'Monday': '11:0-21:0'}", "11 am to 9 pm", "11 pm"),
        ("Open 9:00-17:00.", "9-5 pm", "9 pm"),
        ('{"price": 40}', "$40", "$41"),
        ('{"price": 40, "currency": "EUR"}', "€40", "$40"),
        ('{"weight_kg": 5}', "5,000 g", "5 lb"),
        ('{"amount_cents": 1999}', "$19.99", "$1,999"),
        ('{"min_order": 50, "price_per_month": 20}', "$50 or $20", "$30"),
        ("| Drug | Dose (mg) |\n|---|---|\n| A | 5 |", "5 mg", "5 g"),
        ("item,sales ($ millions)\ntea,7.5", "$7.5M", "€7.5M"),
        ("item,fee,days\nSpeakers,15,30", "The fee is 15", "The fee is 1530"),
        ("Fees\nitem, fee ($), days\nSpeakers, 15, 30", "$15", "€15"),
        ("It takes 6 business\ndays.", "6 business days", "6 calendar days"),
        ("Sales (in thousands)\nTea: 4,200", "4.2 million", "4.2 billion"),
        ("Take 5 tablets.", "five", "5 mg"),
        ("Ann, 45, won.", "a 45-year-old", "a 46-year-old"),
        ("It lasts a year.", "12 months", "2 years"),
        ("It takes 14 days.", "two weeks", "14 business days"),
        ("It takes 14 business days.", "14 days", "two weeks"),
        ("Masz na to 14 dni i to wszystko.", "Chodzi o 14 dni", "Chodzi o 15 dni"),
        ("Die Gebühr ist 1.500 Euro für drei Jahre.", "Es sind 1500 € für 36 Monate", "Es sind 1,5 €"),
    ],
)
def test_what_evidence_implies(evidence, implied, not_implied):
    assert lacking(evidence, implied) == []
    assert len(lacking(evidence, not_implied)) == 1


def test_numbers_of_the_question_count_too():
    numbers = NumberIndex(["Returns take 30 days."])
    assert numbers.lacking("Your 12 days are within 30 days.", NumberIndex(["I bought it 12 days ago."])) == []
    assert len(numbers.lacking("Your 12 days are within 30 days.")) == 1
