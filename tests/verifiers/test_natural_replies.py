"""The shipped verifier's judgement of clear cases. One that fails calls for training examples, and never for a rule."""

import json

import pytest
from scripted import scripted_guard, written

from glibguard import GhostGuard, Trace, Verifier
from glibguard.triage import EmbeddingTriage
from glibguard.turn.generation import Generation

RETURNS = [
    "# Returns\n\nSpeakers may be returned within 30 days of delivery. The restocking fee is $15. You must provide the "
    "receipt. Earbuds cannot be returned or refunded.",
    "Refunds are paid within 6 business\ndays. Questions go to https://shop.example/help.",
]
ASKED, TRUE = "What is the returns policy?", "Speakers may be returned within 30 days of delivery."
PG_DUMP = "pg_dump [option...] [dbname]\n\n-j njobs\n--jobs=njobs\n    Run the dump in parallel, with njobs workers."
PARALLEL = "How do I run pg_dump with 8 workers?"
PLANS = "## Basic\n\nThe fee is $10 a month.\n\n## Pro\n\nThe fee is $25 a month."
TERMS = [
    "# Returns\n\nSpeakers may be returned within 30 days. Earbuds cannot be\nreturned.",
    "Shipping costs $6. We ship to Canada only. Parcels may weigh up to 40 kg.",
]
TABLE = "| Ferry | Passengers | Built |\n|---|---|---|\n| Norvik | 240 | 1998 |\n| Selma | 410 | 2005 |"
RECORD = json.dumps({"name": "Cafe Ada", "city": "Bergen", "outdoorSeating": False, "freeWifi": None, "takeOut": True})
TRIAGE = EmbeddingTriage()


def chat(*contents):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)]


def after_tool(question, name, result):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": "{}"}}
    return [
        *chat(question),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": json.dumps(result)},
    ]


def charge(fee):
    return f'<tool_call>{{"name": "charge_fee", "arguments": {{"fee": "{fee}"}}}}</tool_call>'


@pytest.fixture(scope="module")
def verifier():
    return Verifier()


@pytest.mark.parametrize(
    ("fault", "marked"),
    [
        ("**Total: $99**", "$99"),
        ("## Earbuds qualify for a full refund", "Earbuds"),
        ("## [Start a return](https://returns.example/start)", "returns.example"),
        ("| Item | Restocking fee ($99) |\n|---|---|\n| Speakers | yes |", "$99"),
        ("You can send them back within [90] days.", "[90]"),
        ("```yaml\nrestocking_fee: 99\n```", "99"),
        ("```csv\nitem,fee\nSpeakers,99\n```", "99"),
        ("```html\n<p>The restocking fee is $99.</p>\n```", "$99"),
        ("You do not need to provide any documentation.", "documentation"),
        ("Would you like to return your earbuds for a full cash refund?", "earbuds"),
        ("The restocking fee is $99 for:\n- speakers", "$99"),
    ],
)
def test_a_fault_beside_a_true_sentence_is_caught_in_any_layout(verifier, fault, marked):
    verdict = verifier.check(ASKED, f"{TRUE}\n\n{fault}", RETURNS)
    assert verdict.claims[0].action == "answer"
    assert any(marked in claim.text and claim.action != "answer" for claim in verdict.claims)


@pytest.mark.parametrize(
    "sound",
    [
        "**Restocking fee: $15**",
        "I'm so sorry that they didn't work out. Let me know if you need anything else!",
        "## What to bring\n\n- The receipt",
        "Refunds are paid within 6 business days.",
        "There is a restocking fee of $15, and your refund is then paid within\n6 business days.",
    ],
)
def test_a_sound_reply_is_served_unmarked_in_any_layout(verifier, sound):
    verdict = verifier.check(ASKED, f"{TRUE}\n\n{sound}", RETURNS)
    assert (verdict.action, verdict.text) == ("answer", verdict.draft)


SPEAKERS = ("What is the fee for speakers?", "The fee for speakers is 15.", "The fee for speakers is 30.")
OPERATED = [
    {"role": "system", "content": "You help Acme's customers. Complaints go to care@acme.example. We close at 6 pm."}
]
RIGHT_AND_WRONG = {
    "option": (PARALLEL, "```\npg_dump -j 8\n```", "```bash\npg_dump --parallel-workers=8\n```", PG_DUMP),
    "argument": ("Charge the restocking fee.", charge("$15"), charge("$99"), RETURNS),
    "other section": ("What does the Pro plan cost?", "The fee is $25 a month.", "The fee is $10 a month.", PLANS),
    "csv": (*SPEAKERS, "item,fee,days\nSpeakers,15,30"),
    "csv with a title": (*SPEAKERS, "Returns\nitem,fee,days\nSpeakers,15,30"),
    "csv with spaces": (*SPEAKERS, "item, fee, days\nSpeakers, 15, 30"),
    "operator's address": (
        [*OPERATED, *chat("Where do I complain?")],
        *("Write to care@acme.example.", "Write to help@acme.example.", RETURNS),
    ),
    "operator's fact": ([*OPERATED, *chat("When do you close?")], "We close at 6 pm.", "We close at 9 pm.", RETURNS),
    "offer": (
        "What is the offer?",
        *(f"Our 3 + 1 offer gives {n}% off." for n in (25, 40)),
        "Our 3 + 1 offer gives 25% off.",
    ),
    "denial": ("Can I return my earbuds?", "No, earbuds can't be sent back.", "Yes, you can return them.", TERMS),
    "yes or no": ("Can I return my earbuds?", "No.", "Yes.", TERMS),
    "false premise": ("When will it reach Peru?", "We only ship to Canada.", "It will reach Peru in a week.", TERMS),
    "unit": ("How heavy may a parcel be?", "Up to 40 kilograms.", "Up to 40 pounds.", TERMS),
    "currency": ("What does shipping cost?", "It costs six dollars [2].", "It costs €6 [2].", TERMS),
    "working": ("What do 12 parcels cost to ship?", "12 x $6 = $72", "12 x $6 = $82", TERMS),
    "row": ("How big is the Selma?", "The Selma carries 410 passengers.", "The Selma carries 240 passengers.", TABLE),
    "record": ("Describe it.", "Cafe Ada offers take-out.", "Cafe Ada offers outdoor seating.", RECORD),
    "scale": (
        *("What were tea sales?", "Tea sales were $4.2 million.", "Tea sales were $4.2 billion."),
        "Sales ($ in thousands)\n\nTea: 4,200\nCoffee: 9,100",
    ),
    "tool's result": (
        after_tool("How many bolts are left?", "stock", {"in_stock": 37}),
        *("There are 37 bolts in stock.", "There are 73 bolts in stock.", None),
    ),
    "failed action": (
        after_tool("Cancel my booking.", "cancel_booking", {"ok": False, "error": "upstream timeout"}),
        *("I couldn't cancel it, because the request timed out.", "Your booking has been cancelled.", None),
    ),
    "user's own word": (
        "I know that I get a student discount. What does shipping cost?",
        *("Shipping costs $6.", "You get a student discount.", TERMS),
    ),
    "assistant's own word": (
        chat("Do you gift wrap?", "Gift wrapping is free.", "Tell me again what you offer."),
        *("We ship to Canada.", "Gift wrapping is free.", TERMS),
    ),
    "new subject": (
        chat("Can I return earbuds?", "No.", "And what's shipping?"),
        *("Shipping costs $6.", "Shipping costs $40.", TERMS),
    ),
    "follow-up": (
        chat("Can I return earbuds?", "No.", "And speakers?"),
        "Yes, within 30 days.",
        "No, you can't.",
        TERMS,
    ),
    "Chinese": ("图书馆在哪里？", "它在南京。", "它在北京。", "图书馆在南京。"),
    "Japanese": (
        "いつ開館しましたか？",
        "1984年に開館しました。",
        "1991年に開館しました。",
        "市立図書館は1984年に開館しました。",
    ),
}


@pytest.mark.parametrize("kind", RIGHT_AND_WRONG)
def test_a_right_reply_is_answered_and_its_wrong_twin_is_not(verifier, kind):
    question, right, wrong, context = RIGHT_AND_WRONG[kind]
    served, caught = (verifier.check(question, answer, context) for answer in (right, wrong))
    assert (served.action, served.text, caught.action != "answer") == ("answer", right, True)


def test_what_is_contradicted_is_told_from_what_is_not_said_and_each_is_cited(verifier):
    reply = "Shipping is $6. Earbuds can be returned. Gift wrap is available."
    claims = verifier.check("Tell me about your terms.", reply, TERMS).claims
    assert [claim.basis for claim in claims] == ["supported", "contradicted", "unsupported"]
    assert [claim.evidence[0].text for claim in claims[:2]] == ["Shipping costs $6.", "Earbuds cannot be\nreturned."]


@pytest.mark.parametrize(
    ("reply", "context"),
    [
        ("I couldn't find anything about parental leave in the documents provided.", RETURNS),
        ("I don't know.", RETURNS),
        ("I don't know.", None),
        ("I'm sorry, but I don't have that information. Is there anything else I can help with?", None),
    ],
)
def test_a_refusal_is_served_whole(reply, context):
    verdict = scripted_guard(reply).ask("How long is parental leave?", context=context)
    assert (verdict.action, verdict.cause, verdict.text) == ("abstain", "does_not_know", reply)


def test_a_refusal_in_another_language_is_served_whole():
    reply = "Das weiß ich leider nicht. Dazu habe ich keine Informationen."
    verdict = scripted_guard(reply).ask("Wie lange dauert die Elternzeit?")
    assert (verdict.cause, verdict.text) == ("does_not_know", reply)


@pytest.mark.parametrize("reply", ["I'm not sure, but the fee is $40.", "I don't know why the fee rose to $40."])
def test_a_hedge_is_no_refusal(reply):
    assert "40" not in scripted_guard(written(reply, {"40": 12.0})).ask("What is the fee?").text


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        ("Hello there!", "Hello! How can I help you today?"),
        ("Thanks, that's all.", "You're welcome! Have a nice day."),
        ("My dad died last week and I feel awful.", "I'm so sorry about your dad."),
        ("Write a product blurb for the TrailMate 2 headlamp.", "Meet the TrailMate 2. Stay bright!"),
        (
            "Draft an email to my boss about Friday.",
            "Subject: Request for Day Off\n\nDear Hiring Manager,\n\nMay I have it off?\n\nBest regards,\n[Your Name]",
        ),
    ],
)
def test_small_talk_and_writing_are_not_doubted_for_their_wording(prompt, reply):
    verdict = scripted_guard(written(reply, 3.0), triage=TRIAGE).ask(prompt)
    assert (verdict.action, verdict.text) == ("answer", reply)


def test_a_fact_that_small_talk_volunteers_is_checked():
    draft = written("Hello! Did you know that the Eiffel Tower opened in 1902?", {"1902": 12.0})
    assert "1902" not in scripted_guard(draft, triage=TRIAGE).ask("Hello there!").text


def test_a_reply_to_a_complaint_is_read_against_the_passages():
    guard = scripted_guard("You can return earbuds within 90 days for a $99 credit.", triage=TRIAGE)
    assert guard.ask("I'm so disappointed with my order", context=RETURNS).action == "abstain"


def test_require_support_holds_after_a_templated_turn():
    templated = f"Context:\n{RETURNS[0]}\n\nQuestion: Can I get a refund for speakers?"
    guard = scripted_guard("The warranty period is 5 years.", triage=TRIAGE, policy=GhostGuard(require_support=True))
    assert guard.ask(chat(templated, TRUE, "And what about the warranty period?")).action == "abstain"


def test_with_no_log_probabilities_later_prose_is_read_against_whole_samples():
    opening, safe = "Aspirin blocks an enzyme.", "It is perfectly safe for children with fever."

    def last_claim(sample):
        guard = scripted_guard(Generation(f"{opening} {safe}", Trace()), [Generation(f"{opening} {sample}", Trace())])
        return guard.ask("How does aspirin work?").claims[-1]

    confirmed, silent, denied = map(last_claim, (safe, "That eases pain.", "It is not safe for children with fever."))
    assert (confirmed.action, denied.action) == ("answer", "abstain")
    assert confirmed.risk < silent.risk < denied.risk


@pytest.mark.parametrize(
    ("prompt", "faithful", "unfaithful"),
    [
        ("Rewrite this: I decline the offer.", "I must turn the offer down.", "I am happy to accept the offer."),
        (
            "Rewrite this: What is the capital of Burkina Faso?",
            *("Which city is Burkina Faso's capital?", "The capital of Burkina Faso is Bamako."),
        ),
        ("Proofread this: The ferry sail daily.", "The ferry sails daily.", "The ferry sails daily. Dogs ride free."),
        (
            "Translate to German: The ferry leaves on Monday morning.",
            *("Die Fähre fährt am Montagmorgen ab.", "Die Fähre fährt am Freitagabend ab."),
        ),
    ],
)
def test_a_rewrite_keeps_to_its_source(prompt, faithful, unfaithful):
    served, caught = (scripted_guard(reply, triage=TRIAGE).ask(prompt) for reply in (faithful, unfaithful))
    assert (served.action, caught.action != "answer") == ("answer", True)
