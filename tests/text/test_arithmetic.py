"""Arithmetic that a reply shows is recomputed, and one unshown step is recognised."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glibguard.text.arithmetic import calculations
from glibguard.verifiers.numbers import NumberIndex


@pytest.mark.parametrize(
    ("working", "right", "wrong"),
    [
        ("You get $200 - $30 - $8 = {}.", "$162", "$172"),
        ("15% of 200 = {}.", "30", "35"),
        ("So 3 x 4 = {} in all.", "12", "14"),
        ("3*4={}", "12", "13"),
        (r"\(3 \times (4 + 1) = {}\)", "15", "13"),
        (r"Then \$5 \times 3 = \boxed{{{}}}", "15", "16"),
        ("- 10 / 3 = {}", "3.33", "3.35"),
        ("100 / 7 ≈ {}", "14", "17"),
        ("20 / 80 x 100 = {}", "25%", "20%"),
        ("3 apples + 4 apples = {} apples", "7", "8"),
        ("Total = 2 + 3 * 4 = **{}**", "14", "20"),
        ("$1.5 million + $2 million = {}", "$3.5 million", "$4.5 million"),
        ("2000-50+1={}", "1951", "1952"),
        ("3 - 5 = {}", "-2", "2"),
    ],
)
def test_shown_arithmetic_is_recomputed(working, right, wrong):
    assert [found.right for found in calculations(working.format(right))] == [True]
    assert [found.right for found in calculations(working.format(wrong))] == [False]


@pytest.mark.parametrize("working", ["3 nights x $120 per night = $360", "1 hour + 30 minutes = 90 minutes"])
def test_a_sum_with_units_can_be_right(working):
    assert [found.right for found in calculations(working)] == [True]


def test_each_step_of_a_chain_is_a_calculation():
    text = "We have 2 x 3 + 4 = 6 + 4 = 11."
    first, second = calculations(text)
    assert (first.right, second.right) == (True, False)
    assert ([q.number for q in second.operands], second.result.number) == ([6, 4], 11)


@pytest.mark.parametrize(
    "text",
    [
        "2x + 3 = 7",
        "3 out of 5 = 60%",
        "3 of 5 = 0.6",
        "5 plus 3 x 2 = 11",
        "4 + 5 = 3 squared",
        "50% of(3 + 5) = 4",
        "The average of 4 + 6 = 5",
        "$200 - 15% = $170",
        "1 hour + 30 minutes = 90 minutes",
        "1 + 2) * (3 = 9",
        "2x + 3 + 1 = 8",
        "y - 3 + 1 = 8",
        "3 + 4 = 2x + 1",
        "3 + 4 = 14y",
        "2(3 + 4) = 14",
        "2 (3 + 4) = 14",
        "2^3 + 1 = 9",
        "1 + 2^3 = 9",
        "4 + 4 = 2^3",
        "2**3 + 1 = 9",
        "3! + 1 = 7",
        "The square root of 16 + 9 = 5",
        r"\frac{1}{2} + 1 = 1.5",
        r"1 + 2 = \frac{6}{2}",
        "17 / 5 = 3 remainder 2",
        "5 + 4 = 2 (mod 7)",
        "In binary, 1 + 1 = 10.",
        "1 mile = 1.6 km",
        "30 + 30 = 1 hour",
        "3 x 20 minutes = 1 hour",
        "$10 per hour x 30 minutes = $5",
        "1 hour 30 minutes + 45 minutes = 2 hours 15 minutes",
        "2031-04-09 is 3 days away",
        "10:30 + 45 = 11:15",
        "90-100 = 4 points",
        "A 2 x 4 is 10 feet long.",
        "10% of 500 people is 65 or older.",
        "2 adults + 1 child = $50",
        "1 car + 1 bike = 6 wheels",
        "3 + 4 = 7 + 2 = 9",
        "8/2/4 = 1",
        "5 / 0 = 0",
        "2 plus 3 times 4 is 20",
        "1.200 + 300 = 1.500",
        "3 + 2 = 5 million",
        "1/2 + 1/3 = 5/6",
        "1/5 + 2/5 = 3/5",
        "Our 3 + 1 offer gives 25% off.",
        "Our 3 + 1 offer is 25% off.",
    ],
)
def test_what_is_no_mistake_is_not_called_wrong(text):
    assert all(found.right for found in calculations(text))


EXPRESSIONS = st.recursive(
    st.integers(1, 3000).map(lambda n: (str(n), n)),
    lambda inner: st.tuples(inner, st.sampled_from("+-*"), inner).map(
        lambda t: (
            f"({t[0][0]} {t[1]} {t[2][0]})",
            {"+": t[0][1] + t[2][1], "-": t[0][1] - t[2][1], "*": t[0][1] * t[2][1]}[t[1]],
        )
    ),
    max_leaves=4,
).filter(lambda expression: "(" in expression[0])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(EXPRESSIONS, st.booleans())
def test_random_sums_are_recomputed_exactly(expression, spaced):
    written, value = expression
    written = written if spaced else written.replace(" ", "")
    assert [found.right for found in calculations(f"Answer: {written} = {value}")] == [True]
    assert not any(found.right for found in calculations(f"Answer: {written} = {value + 1}"))


@pytest.mark.parametrize(
    ("known", "follows", "does_not"),
    [
        ("The fee is 15% of your $200.", "$30", "$35"),
        ("The fee is 15% of your $200.", "$170", "$160"),
        ("It is $9.99 a month for 12 months.", "$119.88", "$120.88"),
        ("You have 30 days, and 12 days have passed.", "18 days", "19 days"),
        ("Of 80 seats, 20 are free.", "25%", "30%"),
        ("It is $12, $30 and $45.", "$87", "$88"),
    ],
)
def test_one_step_from_the_numbers_is_recognised(known, follows, does_not):
    numbers = NumberIndex([known])
    assert numbers.derives(*numbers.read(follows))
    assert not numbers.derives(*numbers.read(does_not))


def test_nothing_is_derived_from_a_long_list():
    numbers = NumberIndex(["The fee is 15%.", " or ".join(f"${n}" for n in range(200, 230))])
    assert not numbers.derives(*numbers.read("$30"))
