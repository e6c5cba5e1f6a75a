"""What a model wrote for one turn, from which its verdict can be worked out again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self

from glibguard.turn.generation import Generation

#: Samples, under the name of the sample request or the fork that asked for them.
Draws = Mapping[str, Sequence[Generation]]
#: The options of decoding that a risk depends on.
OPTIONS = ("max_new_tokens", "temperature", "tools")


def draws_to_dict(draws: Draws) -> dict[str, Any]:
    """Strict JSON."""
    return {name: [sample.to_dict() for sample in samples] for name, samples in draws.items()}


def draws_from_dict(data: Mapping[str, Any]) -> Draws:
    """The inverse of `draws_to_dict`."""
    return {name: tuple(map(Generation.from_dict, samples)) for name, samples in data.items()}


@dataclass(frozen=True)
class Transcript:
    """A draft and its samples. It holds all of the draft, whatever was withheld."""

    model: str
    #: A value for each of `OPTIONS`.
    options: Mapping[str, Any]
    draft: Generation = field(repr=False)
    draws: Draws = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON."""
        return {**vars(self), "draft": self.draft.to_dict(), "draws": draws_to_dict(self.draws)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        options = {name: data["options"][name] for name in OPTIONS}
        draft, draws = Generation.from_dict(data["draft"]), draws_from_dict(data["draws"])
        for one in (draft, *chain(*draws.values())):
            lengths = {len(getattr(one.trace, name)) for name in one.trace.signals}
            if "".join(one.trace.tokens or [one.text]) != one.text or lengths - {len(one.trace)}:
                raise ValueError("A text and its trace differ.")
        return cls(data["model"], options, draft, draws)
