"""Steps whose reply feeds an engine's next step, where an abstention message would be taken for an answer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from llama_index.core.prompts import BasePromptTemplate

from glibguard.text.discourse import refusal_in
from glibguard.verdict import Action, Verdict

_EXISTING = "existing_answer"
_FOLLOW_UP = re.compile(r"^[ \t]*<?follow[ -]up (?:input|message|question)[:>]", re.IGNORECASE | re.MULTILINE)
_STANDALONE = re.compile(r"<?standalone question[:>]\s*\Z", re.IGNORECASE)


@dataclass(frozen=True)
class Refinement:
    """A step that improves an existing answer with more passages."""

    #: The answer so far, or "" if every step so far abstained.
    existing: str

    @classmethod
    def of(cls, prompt: BasePromptTemplate, arguments: Mapping[str, Any], abstention_message: str) -> Self | None:
        """`None` for any other prompt."""
        existing = {**prompt.kwargs, **arguments}.get(_EXISTING)
        if not isinstance(existing, str):
            return None
        return cls("" if existing.strip() in (abstention_message.strip(), refusal_in(existing)) else existing)

    def arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The template's arguments. Refine prompts say to repeat the existing answer, so an abstention is left out."""
        return {**given, _EXISTING: self.existing}

    def result(self, text: str, verdict: Verdict) -> str:
        """The answer after this step. A withheld refinement leaves the one that the guard had already passed."""
        return self.existing if self.existing and verdict.action is Action.ABSTAIN else text


def follow_up(prompt: str) -> str | None:
    """The user's own words, if the prompt is a chat engine's request to rewrite them as a standalone question."""
    if (end := _STANDALONE.search(prompt)) and (labels := list(_FOLLOW_UP.finditer(prompt, 0, end.start()))):
        return prompt[labels[-1].end() : end.start()].strip()
    return None
