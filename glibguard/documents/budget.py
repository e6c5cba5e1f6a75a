"""How much of the documents a model can be given."""

from collections.abc import Sequence

from glibguard.guard import GuardedGenerator
from glibguard.turn.messages import Message

#: The most tokens of documents that go whole by default. A longer prompt is slow, whatever the window.
_WHOLE = 8000
#: The same for a model on a server, whose window is not known and may be as small as 4,096.
_WHOLE_ON_SERVER = 3000
#: What is chosen of longer documents by default. A small model answers better from less.
_CHOSEN = 1000
_BYTES_A_TOKEN = 3
#: No text has fewer tokens than one for this many characters, so a longer one need not be counted.
_LONGEST_TOKEN = 16


class TokenBudget:
    """The tokens left for documents beside a conversation, in a guard's model and in its fallbacks."""

    def __init__(self, guard: GuardedGenerator, messages: Sequence[Message], limit: int | None) -> None:
        self._codec = getattr(guard.backend, "codec", None)
        windows = []
        model: GuardedGenerator | None = guard
        while model:
            windows.append(getattr(model.backend, "window", None))
            model = model.fallback
        #: The most tokens of documents that go whole.
        self.whole = limit or (_WHOLE if all(windows) else _WHOLE_ON_SERVER)
        if window := min(filter(None, windows), default=None):
            said = "\n\n".join(message["content"] for message in messages)
            # A quarter is kept for the reply, the chat template, and any tools or images.
            self.whole = min(self.whole, window * 3 // 4 - self.tokens(said[: window * _LONGEST_TOKEN]))
        #: The most tokens of passages that are chosen from longer ones.
        self.chosen = min(self.whole, limit or _CHOSEN)

    def tokens(self, text: str) -> int:
        """A text's length, by the model's tokenizer if it is at hand."""
        return len(self._codec.encode(text)) if self._codec else len(text.encode()) // _BYTES_A_TOKEN + 1

    def holds(self, texts: Sequence[str]) -> bool:
        """Whether these can go whole."""
        return sum(map(len, texts)) <= self.whole * _LONGEST_TOKEN and self.tokens("\n\n".join(texts)) <= self.whole
