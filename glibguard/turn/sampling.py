"""What the method can ask of a back end once it has a draft. Each is answered with a list of generations."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace

from glibguard.errors import InputError
from glibguard.text.structure import before_reply
from glibguard.turn.generation import FinishReason, Generation


@dataclass(frozen=True)
class SampleRequest:
    """Samples `start` to `start + count` of a request, at temperature 1 from the whole distribution.

    A sample's randomness depends on the request and its own number alone, however the samples are split into rounds.
    """

    start: int
    count: int
    #: Reasoning does not count towards it.
    max_new_tokens: int
    #: Given a sample's text so far, whether it may stop: what follows cannot change its answer.
    enough: Callable[[str], bool] | None = None

    def shorten[T](self, sample: Generation) -> Generation:
        """A complete sample, ended where it would have been if it had been drawn token by token for this request."""
        text, tokens, replied = "", sample.trace.tokens, 0
        for count, token in enumerate(tokens[:-1], 1):
            text += token
            done = self.enough is not None and self.enough(text)
            replied += not before_reply(text, sample.starts_thinking)
            if done or replied == self.max_new_tokens:
                reason = FinishReason.STOP if done else FinishReason.LENGTH
                return replace(sample, text=text, trace=sample.trace.head(count), finish_reason=reason)
        return sample


@dataclass(frozen=True)
class Fork:
    """Samples `start` to `start + count` that go on from the draft's first `at` tokens, at temperature 1.

    A sample's randomness depends on the request, `at` and its own number alone.
    """

    at: int
    start: int
    count: int
    max_new_tokens: int
    #: Given a sample's new text so far, whether it may stop.
    enough: Callable[[str], bool] | None = None


@dataclass(frozen=True)
class Branches:
    """Forks that are drawn together.

    Their samples come fork by fork, and hold only the new text. The list is empty if the back end cannot draw them all.
    """

    forks: tuple[Fork, ...]


Sampling = SampleRequest | Branches
#: Asks for samples, is handed each answer, and returns its result.
type Program[T] = Generator[Sampling, Sequence[Generation], T]


class TooFewSamplesError(InputError):
    """A replay wants more samples than were recorded."""


def replay[T](program: Program[T], samples: Sequence[Generation]) -> T:
    """Run a program on recorded samples. These hold no branches, so it is handed none."""
    try:
        wanted = next(program)
        while True:
            if not isinstance(wanted, SampleRequest):
                wanted = program.send([])
            elif (end := wanted.start + wanted.count) <= len(samples):
                wanted = program.send([wanted.shorten(sample) for sample in samples[wanted.start : end]])
            else:
                break
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise TooFewSamplesError(f"The policy wants more than the {len(samples)} recorded samples. Lower max_samples.")
