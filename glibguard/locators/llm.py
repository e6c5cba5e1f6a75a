"""Asking an instruct model which words of a reply are its answer."""

import re
from collections.abc import Sequence
from typing import Any

from glibguard.backends.instruct import InstructModel
from glibguard.locators.base import Location
from glibguard.locators.heuristic import HeuristicLocator
from glibguard.text.questions import read_question
from glibguard.text.words import first_word
from glibguard.turn.conversation import Turn
from glibguard.turn.messages import Message
from glibguard.turn.request import Request

#: The extractor of the spilled-energy paper.
MISTRAL_EXTRACTOR = "mistralai/Mistral-7B-Instruct-v0.3"

_TASK = "Question: {}\nReply: {}\nCopy only the few words of the reply that answer the question."
_SHOWN = (
    ("Which river flows through Cairo?", "The river that flows through Cairo is the Nile.", "Nile"),
    ("How many strings does a cello have?", "A cello has four strings, tuned in fifths.", "four"),
    ("Who painted The Night Watch?", "Rembrandt van Rijn painted it in 1642.", "Rembrandt van Rijn"),
)


class LLMLocator:
    """Extracts the answer with `model`: a name, a guard (to use its own model), or a loaded model with `tokenizer`.

    Where the extracted text is not in the reply, the heuristic decides.
    """

    def __init__(self, model: Any = MISTRAL_EXTRACTOR, tokenizer: Any = None) -> None:
        self._model = InstructModel(model, tokenizer)

    @property
    def name(self) -> str:
        """What calibrations record."""
        return f"llm:{self._model.name}"

    def locate(self, turn: Turn, reply: str) -> Sequence[Location]:
        messages: list[Message] = []
        for question, shown, answer in _SHOWN:
            messages += [{"role": "user", "content": _TASK.format(question, shown)}]
            messages += [{"role": "assistant", "content": answer}]
        messages.append({"role": "user", "content": _TASK.format(read_question(turn.question).text, reply)})
        (written,) = self._model.run([Request.build(messages, max_new_tokens=24, stop="\n")])

        extracted = written.text.strip(" \t.,;:!?\"'“”*。")
        # "18" must not match inside "1871".
        found = re.search(rf"(?<![A-Za-z\d]){re.escape(extracted)}(?![A-Za-z\d])", reply, re.IGNORECASE)
        if not found or first_word(extracted) is None:
            return HeuristicLocator().locate(turn, reply)
        return [Location(*found.span())]
