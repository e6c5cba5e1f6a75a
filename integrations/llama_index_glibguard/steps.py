"""Steps whose reply feeds an engine's next step, where an abstention message would be taken for an answer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from llama_index.core.prompts import BasePromptTemplate

from glibguard.policy import GhostGuard
from glibguard.verdict import Action, Verdict

_EXISTING = "existing_answer"
_FOLLOW_UP = re.compile(r"^[ \t]*<?follow[ -]up (?:input|message|question)[:>]", re.IGNORECASE | re.MULTILINE)
_STANDALONE = ("standalone question:", "standalone question>")


@dataclass(frozen=True)
class Refinement:
    """A step that improves an existing answer with more passages."""

    #: The answer so far, or "" if every step so far abstained.
    existing: str
    policy: GhostGuard

    @classmethod
    def of(cls, prompt: BasePromptTemplate, arguments: Mapping[str, Any], policy: GhostGuard) -> Self | None:
        """`None` for any other prompt."""
        existing = {**prompt.kwargs, **arguments}.get(_EXISTING)
        if not isinstance(existing, str):
            return None
        return cls("" if existing.strip() == policy.abstention_message.strip() else existing, policy)

    def arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The template's arguments. Refine prompts say to repeat the existing answer, so an abstention is left out,
        and so are the marks for gaps, which the model would copy or fill in."""
        return {**given, _EXISTING: " ".join(self._served)}

    def result(self, text: str, verdict: Verdict) -> str:
        """The answer after this step. Withholding never takes away what the guard had passed in an earlier step."""
        if verdict.action is Action.ABSTAIN and not self.existing:
            return self.policy.abstention_message
        return self.existing if verdict.withholds and not all(part in text for part in self._served) else text

    @property
    def _served(self) -> list[str]:
        """The stretches of the existing answer between its gaps."""
        return [part.strip() for part in self.existing.split(self.policy.gap_mark) if part.strip()]


def follow_up(prompt: str) -> str | None:
    """The user's own words, if the prompt is a chat engine's request to rewrite them as a standalone question."""
    prompt, length = prompt.rstrip(), len(_STANDALONE[0])
    before, ending = prompt[:-length].removesuffix("<"), prompt[-length:].lower()
    if ending in _STANDALONE and (labels := list(_FOLLOW_UP.finditer(before))):
        return before[labels[-1].end() :].strip()
    return None
