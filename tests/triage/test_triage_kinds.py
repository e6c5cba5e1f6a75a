"""Kinds of turn that triage could confuse, on the real encoder."""

import pytest

from glibguard.turn.conversation import Intent, read_turn
from glibguard.turn.messages import as_messages

POEM = ("Write a poem about snow.", "White hush on the lane.")
STORY = ("Tell me a story about a fox.", "A fox called Rudd lived under a hill.")


@pytest.mark.parametrize(
    ("contents", "intent"),
    [
        (["Total Eclipse of the Heart"], Intent.ASK),
        (["adidas slogan"], Intent.ASK),
        (["gimme 5 taglines for a sleep app"], Intent.INVENT),
        (["Turn this into a haiku: I missed my train. When was the first railway opened?"], Intent.ASK),
        (["Translate to German: I like owls. How long do owls live?"], Intent.ASK),
        (["Rewrite: The venue has changed. Can everyone still make it?"], Intent.REWRITE),
        (["Make this shorter:\n```js\nconst x = y === null ? 0 : y\n```"], Intent.INVENT),
        (["Improve this:\nfor i in range(len(xs)):\n    print(xs[i])"], Intent.INVENT),
        ([*POEM, "make it shorter"], Intent.INVENT),
        ([*STORY, "Continue."], Intent.INVENT),
        ([*STORY, "Continue.", "It met a crow.", "Lovely! What happens after that?"], Intent.INVENT),
        ([*STORY, "Continue. How long do foxes live?"], Intent.ASK),
        ([*STORY, "Go on, and tell me how long foxes live."], Intent.ASK),
        ([*STORY, "Who wrote Emma?", "Jane Austen.", "Continue."], Intent.ASK),
        (["Tell me about bees.", "They pollinate.", "Continue."], Intent.ASK),
        (["Continue."], Intent.ASK),
        (["Who wrote Emma?", "Jane Austen.", "make it shorter"], Intent.WRITE),
        (["Tell me about bees.", "Should I go into their life cycle?", "sounds fab, thank you"], Intent.ASK),
    ],
)
def test_intent(triage, contents, intent):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(contents)]
    assert triage.classify(read_turn(as_messages(messages))).intent is intent
