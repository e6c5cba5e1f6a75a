"""Getting verdicts out of an engine, which drops an LLM's metadata and may call it several times."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from glibguard.turn.generation import split_reasoning
from glibguard.verdict import Verdict
from glibguard.verifiers.citing import citing


class Verdicts(list[Verdict]):
    """One verdict for each call of the LLM, in the order in which the calls ended."""

    def behind(self, response: object) -> Verdict | None:
        """The verdict on a response's text, which need not be the last one. `None` if no one call wrote that text.

        A refine step may repeat an answer beside passages that do not bear on it, so the lowest risk stands. Its claims
        cite the response's source nodes by their ids.
        """
        text = str(response).strip()
        same = [verdict for verdict in self if split_reasoning(verdict.text)[1].strip() == text]
        best = min(same, key=lambda verdict: (verdict.risk is None, verdict.risk or 0.0), default=None)
        return best and citing(best, getattr(response, "source_nodes", None))


#: The open collections of this thread or task. LlamaIndex hands the context on to the threads and tasks that it starts.
collections: ContextVar[tuple[Verdicts, ...]] = ContextVar("glibguard_collections", default=())


@contextmanager
def collect_verdicts() -> Iterator[Verdicts]:
    """Collect the verdicts of the calls that start in this block, and of no other thread's or task's."""
    verdicts = Verdicts()
    token = collections.set((*collections.get(), verdicts))
    try:
        yield verdicts
    finally:
        collections.reset(token)
