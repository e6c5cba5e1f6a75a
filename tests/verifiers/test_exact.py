"""What code matches exactly, whatever a model makes of a piece."""

import pytest

from glibguard.claims.pieces import split_pieces
from glibguard.turn.conversation import Passage
from glibguard.turn.request import Request
from glibguard.verifiers.exact import ExactMatches, Given
from glibguard.verifiers.verification import Verification

PASSAGES = [
    {
        "id": "https://docs.ferry.org/help",
        "text": 'To cancel, write to selfhelp@ferry.org. {"form":"https://www.ferry.org/forms/cancel","free":true}',
    },
    "pg_dump -j njobs, --jobs=njobs\nRuns the dump in parallel. Set max_connections high enough. \\-\\-no\\-owner",
    "Refunds take 6 business\ndays, and the fee is $15. We never ask for your card number.",
]
MESSAGES = [
    {"role": "system", "content": "Complaints go to purser@ferry.org. The deposit is $70."},
    {"role": "user", "content": "How do I cancel BK-208 from me@home.net with 8 workers?"},
]


def unmatched(reply):
    turn = Request.build(MESSAGES, context=PASSAGES).turn
    matches = ExactMatches(turn, Given(turn.sources))
    return {name for piece in split_pieces(reply) for name in matches.add_to(piece, Verification({})).features}


@pytest.mark.parametrize(
    "reply",
    [
        "Use [SelfHelp@ferry.org](mailto:selfhelp@ferry.org).",
        "Use **ferry.org/forms/cancel/**.",
        "See http://ferry.org or <https://docs.ferry.org/help>.",
        "Write from me@home.net about BK-208.",
        "Write to purser@ferry.org about the $70 deposit.",
        "```\npg_dump -j 8 --no-owner\n```",
        "Raise `max_connections` [2].",
        "It takes 6 business days [3].",
        'They say "we never ask for your ... number".',
        'They say "We never ask for your card number."',
    ],
)
def test_what_the_passages_the_operator_or_the_user_gave_is_matched(reply):
    assert unmatched(reply) == set()


@pytest.mark.parametrize(
    ("reply", "feature"),
    [
        ("Write to help@ferry.org.", "unfounded_address"),
        ("Use [the form](https://ferry.org/forms/cancel-now).", "unfounded_address"),
        ("## [Cancel](https://ferry.net/cancel)", "unfounded_address"),
        ("Use `www.ferry.com`.", "unfounded_address"),
        ("```bash\npg_dump --parallel-workers=8\n```", "unfounded_flag"),
        ("Pass `-J`.", "unfounded_flag"),
        ("Raise `max_workers`.", "unfounded_identifier"),
        ("**Total: $99**", "unfounded_number"),
        ("Return it within [90] days.", "unfounded_number"),
        ("```yaml\nfee: 99\n```", "unfounded_number"),
        ("| Item | Fee ($99) |\n|---|---|", "unfounded_number"),
        ('<tool_call>{"name": "charge", "arguments": {"fee": "$99"}}</tool_call>', "unfounded_number"),
        ("It takes eleven business days.", "unfounded_count"),
        ('They say "we will always ask for your card".', "misquoted"),
        ("The fee is $15 [4].", "cites_nothing"),
    ],
)
def test_what_nobody_gave_is_a_feature(reply, feature):
    assert feature in unmatched(reply)


def test_a_number_that_right_working_leads_to_is_not_unfounded():
    assert unmatched("8 x $15 = $120\n\nSo it costs $120.") == {"derived_number_bias"}
    assert "unfounded_number" in unmatched("8 x $15 = $120\n\nSo it costs $190.")


def test_lines_whose_numbers_have_commas_are_no_table():
    given = Given((Passage("1", "Sales ($ in thousands)\n\nTea: 4,200\nCoffee: 9,100"),))
    assert [len(given.numbers.lacking(f"Tea sales were $4.2 {scale}.")) for scale in ("million", "billion")] == [0, 1]
