"""Drawing each sample once, however many programs ask for it."""

from collections.abc import Sequence
from itertools import islice

from glibguard.turn.generation import Generation
from glibguard.turn.sampling import Branches, Fork, Program, SampleRequest, Sampling
from glibguard.turn.transcript import Draws


class SampleMemo:
    """What has been drawn for one draft, by round and by fork."""

    def __init__(self, draws: Draws | None = None) -> None:
        self.draws = dict(draws or {})

    def run[T](self, program: Program[T]) -> Program[T]:
        """`program`, asking only for what has not been drawn."""
        try:
            wanted = next(program)
            while True:
                wanted = program.send((yield from self.draw(wanted)))
        except StopIteration as stop:
            result: T = stop.value
            return result

    def draw(self, wanted: Sampling) -> Program[Sequence[Generation]]:
        """These samples, asking only for what has not been drawn."""
        if isinstance(wanted, SampleRequest):
            if _key(wanted) not in self.draws:
                self.draws[_key(wanted)] = yield wanted
            return self.draws[_key(wanted)]
        keys = [_key(fork) for fork in wanted.forks]
        if forks := tuple(fork for fork in wanted.forks if _key(fork) not in self.draws):
            left = iter(drawn := (yield Branches(forks)))
            self.draws |= {_key(fork): list(islice(left, fork.count)) for fork in forks if drawn}
        return [one for key in keys for one in self.draws[key]] if all(key in self.draws for key in keys) else []


def _key(part: SampleRequest | Fork) -> str:
    """Stored files use this key too. It only notes that there is an `enough`, since functions cannot be compared."""
    place = f"fork at {part.at}" if isinstance(part, Fork) else "wave"
    return f"{place}: {part.count} from {part.start}, {part.max_new_tokens} tokens{' or fewer' * bool(part.enough)}"
