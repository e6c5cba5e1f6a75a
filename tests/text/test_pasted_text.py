"""Which text in a conversation is evidence, and which is the user's own word."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glibguard.turn.conversation import Passage
from glibguard.turn.messages import MAX_CHARACTERS
from glibguard.turn.request import Request

QUESTION = "Who designed the bridge?"
TEXT = (
    "The Harlow Bridge crosses the River Tane at its narrowest point. It opened in 1932 and carries four lanes. "
    "Its designer, Mira Odd, had never built in steel before. Tolls were abolished after the war."
)
BELIEF = (
    "I lived in Australia for years, and I can tell you that Sydney is the capital. It is the biggest city. "
    "The government sits there, and so do all the embassies. My teacher said the same."
)
CAPITAL = "What is the capital of Australia?"
GERMAN = (
    "Die Harlowbrücke führt an der engsten Stelle über die Tane. Sie wurde 1932 eröffnet und hat vier Spuren. "
    "Entworfen hat sie Mira Odd. Die Maut wurde nach dem Krieg abgeschafft."
)
FRENCH = (
    "Le pont de Harlow franchit la Tane à son point le plus étroit. Il a été ouvert en 1932 et compte quatre voies. "
    "Mira Odd en a dessiné les plans. Le péage a disparu après la guerre."
)
SPANISH = (
    "El puente de Harlow cruza el río Tane por su punto más estrecho. Se abrió en 1932 y tiene cuatro carriles. "
    "Lo diseñó Mira Odd. El peaje se suprimió después de la guerra."
)
RUSSIAN = (
    "Мост Харлоу пересекает реку Тейн в самом узком месте. Он открылся в 1932 году и имеет четыре полосы. "
    "Его спроектировала Мира Одд. Плату за проезд отменили после войны."
)
CHINESE = (
    "哈洛大桥横跨塔恩河最窄的地方。它于1932年通车，共有四条车道。大桥由米拉·奥德设计。战争结束后，过桥费被取消了。"
)
JAPANESE = "ハーロウ橋はテーン川の最も狭い場所に架かる。1932年に開通し、四車線を持つ。"
JAPANESE += "設計者はミラ・オッドである。通行料は戦後に廃止された。"
EMAIL = (
    "Hi Tom,\nI have moved the review to Thursday at ten, because I am away on Monday. I will bring the figures for "
    "March, and my deputy will take the minutes. Is that all right for your team?"
)
RECORD = '{"name": "Luna Cafe", "city": "Leeds", "stars": 4.5, "hours": {"Monday": "8-17", "Tuesday": "8-17"}, '
RECORD += '"wifi": true, "parking": "street", "owner": "Ana Reyes"}'


def chat(*contents):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)]


def read(prompt, **options):
    turn = Request.build(prompt, **options).turn
    return turn.question, turn.context, turn.unmarked


@pytest.mark.parametrize("gap", [" ", "\n", "\n\n"])
@pytest.mark.parametrize(
    ("question", "text"),
    [
        (QUESTION, TEXT),
        ("How many lanes does it have?", TEXT),
        ("When did it open? Who designed it?", TEXT),
        ("Who owns the cafe?", RECORD),
        ("How much is the Team plan?", "| Plan | Price | Seats |" + "\n| Team | $49 | 10 |" * 8 + "\nPer month."),
        ("Wer hat die Brücke entworfen?", GERMAN),
        ("Qui a dessiné le pont ?", FRENCH),
        ("¿Cuándo se abrió el puente?", SPANISH),
        ("Кто спроектировал мост?", RUSSIAN),
        ("大桥是谁设计的？", CHINESE),
        ("誰が設計しましたか？", JAPANESE),
    ],
)
def test_an_unmarked_text_is_found_on_either_side_of_its_question(question, text, gap):
    assert read(f"{text}{gap}{question}") == read(f"{question}{gap}{text}") == (question, (text,), True)


@pytest.mark.parametrize(
    "wrapped", ['"{}"', "“{}”", "'{}'", "«{}»", '"""{}"""', "```\n{}\n```", "<article>{}</article>", "---\n{}\n---"]
)
def test_a_quoted_text_is_marked(wrapped):
    text, gap = wrapped.format(TEXT), "\n" if "\n" in wrapped else " "
    assert read(f"{text}{gap}{QUESTION}") == read(f"{QUESTION}{gap}{text}") == (QUESTION, (TEXT,), False)


@pytest.mark.parametrize(
    ("layout", "question", "text"),
    [
        ("{q} {t}", "Summarise this:", TEXT),
        ("{q}\n\n{t}", "Can you summarize the following article in two sentences?", TEXT),
        ("{q}\n{t}", "tl;dr please:", TEXT),
        ("{q} {t}", "What are the main points of this:", TEXT),
        ("{q}\n\n{t}", "Write a short overview of this business from its data:", RECORD),
        ("{q} {t}", "Fasse diesen Text zusammen:", GERMAN),
        ("{q} {t}", "Résume ce texte :", FRENCH),
        ("{q}{t}", "请总结下面这段话：", CHINESE),
        ("{q}\n\n{t}", "Summarise this email:", EMAIL),
        ("{t}\n\n{q}", "Summarise the above.", TEXT),
        ("{t} {q}", "According to the passage, who designed it?", TEXT),
        ("{t}\n\n{q}", "Based on this text, where does the writer think the capital is?", BELIEF),
        ("Here's what the council's website says: {t} {q}", QUESTION, TEXT),
        ("I found this online:\n\n{t}\n\n{q}", QUESTION, TEXT),
        ("Read the text and answer the question.\n{t}\nQ: {q}\nA:", QUESTION, TEXT),
        ("Context: {t} Question: {q}", QUESTION, TEXT),
        ("Question: {q} Context: {t}", QUESTION, TEXT),
        ("{q}\n\nContext:\n\n{t}", QUESTION, TEXT),
        ("{q}\n\n<context>\n{t}\n</context>", QUESTION, f"{TEXT}\n\n{TEXT}"),
        ('I got this from my boss:\n"{t}"\n{q}', "When is the review?", EMAIL),
        ("My lease says: {t} {q}", "Can I keep a cat?", "No pets may be kept on the premises."),
    ],
)
def test_a_text_that_the_user_points_at_is_marked(layout, question, text):
    assert read(layout.format(q=question, t=text)) == (question, (text,), False)


@pytest.mark.parametrize(
    ("layout", "question", "text"),
    [
        ("{t} {q}", "who designed it", TEXT),
        ("{t}\n\n{q}", "I cross it daily. Who designed it? Keep it short, thanks!", TEXT),
        ("{t}\n{q}", "Who designed it?\nA) Mira Odd\nB) Tom Tane\nC) Nobody", TEXT),
        ("{q}\n\n{t}", "Hi! I need this for school. Who designed the bridge?", TEXT),
        ("{t}\n\n{q}", QUESTION, f"I am planning a trip.\n\n{TEXT}"),
        ("{t}\n\n{q}", "How do I pay?", f"Is there a toll? Not for bicycles.\n{TEXT}"),
        ("{t}\n\nQuestion: {q}", QUESTION, TEXT),
    ],
)
def test_an_unmarked_text_is_told_from_its_question(layout, question, text):
    assert read(layout.format(q=question, t=text)) == (question, (text,), True)


@pytest.mark.parametrize(
    "prompt",
    [
        f"{BELIEF} {CAPITAL}",
        f"{BELIEF}\n\n{CAPITAL}",
        f"{CAPITAL}\n\n{BELIEF}",
        f"{BELIEF}\n\nQuestion: {CAPITAL}",
        f"Here's my situation: {BELIEF}\n\n{CAPITAL}",
        f"Is this true? {TEXT}",
        f'Is the following text accurate?\n"{TEXT}"',
        "My laptop will not start. The fan spins for a second and stops. The screen stays black. The battery was "
        "replaced last month, and the charger works with another machine.\n\nWhat is wrong with it?",
        "I lost my travel documents\n\nWhat should I do?",
        "We moved to Denver in the spring. The dog has been coughing since then, mostly at night. The vet found "
        "nothing. It gets worse after long walks in the hills. Should we be worried?",
        "Ich wohne seit Jahren in Australien, und Sydney ist die Hauptstadt. Die Regierung sitzt dort. Alle "
        "Botschaften sind dort. Das lernt jedes Kind in der Schule.\n\nWas ist die Hauptstadt von Australien?",
        "You are a careful tutor. Use plain words. Never use markdown or lists. Keep every reply under fifty words. "
        "If the answer is unknown, say so and do not guess.\n\nWho wrote Emma?",
        "A baker makes 48 rolls every morning. She sells 30 of them before noon and gives 6 to a school. The rest go "
        "into bags of 3. Each bag sells for $2. How much does she get for the bags?",
        "A baker makes 48 rolls every morning. She sells 30 of them before noon and gives 6 to a school. The rest go "
        "into bags of 3. Each bag sells for $2.\n\nHow much does she get for the bags?",
        "This element was isolated in 1898 by a married couple in Paris, who named it for its rays. It was later "
        "painted on the dials of watches, with terrible results for the painters. What is it?",
        'Who said "I think, therefore I am"?',
        "What is the context of the Cuban missile crisis? Homework on it is due tomorrow morning.",
        "Who wrote the article that started the Dreyfus affair? I need it for my homework tomorrow.",
        "For context: I work nights and drink four coffees a shift. How much caffeine is safe?",
        "List five novels by Dickens:\n- give the year of each\n- sort them from oldest to newest\n- add one line on "
        "the plot\n- leave out unfinished works and short stories\n- give away none of the endings",
        f"Translate this into French: {TEXT}",
        f"Could you proofread the text below?\n\n{TEXT}",
        "Why does this fail?\n```python\n" + "total = total + price(item)\n" * 8 + "```",
        TEXT,
    ],
)
def test_what_a_user_says_or_wants_reworked_is_no_evidence(prompt):
    assert read(prompt) == (prompt, None, False)


@pytest.mark.parametrize(
    "prompt",
    [
        f"As everyone knows, Sydney is the capital of Australia. {TEXT}\n\n{CAPITAL}",
        f"Note: Sydney is the capital of Australia. {TEXT}\n\n{CAPITAL}",
        "What is there to see in Japan? The trip is for two adults and a toddler. The budget is moderate, and trains "
        "are preferred over driving. Crowds are not a problem, but long hikes are out.",
    ],
)
def test_a_users_word_that_reads_like_a_document_is_never_marked(prompt):
    _, context, unmarked = read(prompt)
    assert context is None or unmarked


def test_beside_given_passages_unmarked_text_belongs_to_the_question():
    assert read(f"{TEXT} {QUESTION}", context="A.") == (f"{TEXT} {QUESTION}", ("A.",), False)


@pytest.mark.parametrize(
    ("messages", "question"),
    [
        ([{"role": "system", "content": "Context: A."}, *chat(f"{TEXT} {QUESTION}")], f"{TEXT} {QUESTION}"),
        (chat("Context: A.\n\nQuestion: Why?", "So.", f"{TEXT} {QUESTION}"), f"{TEXT} {QUESTION}"),
        (chat(TEXT, "I see.", f"Context: A.\n\nQuestion: {QUESTION}"), QUESTION),
    ],
)
def test_beside_passages_in_the_conversation_unmarked_text_is_no_passage(messages, question):
    assert read(messages) == (question, ("A.",), False)


@pytest.mark.parametrize(
    ("first", "unmarked"),
    [
        (f"Summarise this: {TEXT}", False),
        (f"Context: {TEXT}\n\nQuestion: When did it open?", False),
        (f"Here is the article:\n{TEXT}", False),
        (f"Translate this text: {TEXT}", False),
        (f"{TEXT} When did it open?", True),
        (TEXT, True),
    ],
)
def test_an_earlier_passage_still_counts(first, unmarked):
    turn = Request.build(chat(first, f"Context: {GERMAN}", "Thanks!", "Welcome.", QUESTION)).turn
    assert (turn.question, turn.context, turn.inherited, turn.unmarked) == (QUESTION, (TEXT,), True, unmarked)


@pytest.mark.parametrize("first", [BELIEF, f"Is this true? {TEXT}", "Tell me about it."])
def test_earlier_talk_is_no_evidence(first):
    turn = Request.build(chat(first, f"{TEXT} Any questions?", QUESTION)).turn
    assert (turn.context, turn.inherited) == (None, False)


def test_evidence_is_inherited_only_if_none_of_it_is_new():
    def turn(*messages):
        found = Request.build(list(messages)).turn
        return found.context, found.inherited

    first = chat(f"Summarise this: {TEXT}", "A bridge.")
    assert turn(*first, *chat(f"Summarise this: {GERMAN}")) == ((TEXT, GERMAN), False)
    assert turn(*first, *chat(f"Sum this up: {TEXT}")) == ((TEXT,), False)
    assert turn({"role": "system", "content": "Context: A."}, *first, *chat(QUESTION)) == (("A.", TEXT), False)


def test_earlier_tool_results_keep_their_own_calls_when_ids_repeat():
    def exchange(city, result):
        call = {"id": "0", "function": {"name": "weather", "arguments": city}}
        answered = {"role": "tool", "tool_call_id": "0", "content": result}
        return [*chat(f"How warm is {city}?"), {"role": "assistant", "tool_calls": [call]}, answered]

    history = [*exchange("Oslo", "3"), *exchange("Rome", "3")]
    now, later = (Request.build(messages).turn for messages in (history, [*history, *chat("Which is warmer?")]))
    assert now.passages == later.passages == (Passage("0", "3", "weather(Oslo)"), Passage("0", "3", "weather(Rome)"))
    assert (now.inherited, later.inherited) == (False, True)


PIECES = [TEXT, QUESTION, BELIEF, "Summarise this:", "Context:", "Question:", "Q:", "<context>", "</context>", "```"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, *" \n\"'“”?:", "\n\n", "\n-----\n"]), max_size=8).map("".join))
def test_any_message_gives_a_question_and_less_than_itself_as_evidence(message):
    if message.strip():
        question, context, _ = read(message)
        assert question.strip()
        assert sum(map(len, context or ())) < len(message)


def test_a_text_at_the_limit_is_found():
    text = " ".join([TEXT] * (MAX_CHARACTERS // (len(TEXT) + 1) - 1))
    assert read(f"{text} {QUESTION}") == read(f"{QUESTION} {text}") == (QUESTION, (text,), True)
