"""The pretrained models that the local verifier is built on, each at the revision that it was trained with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy import transformers
lazy from tokenizers import Tokenizer
lazy from transformers.utils import cached_file


@dataclass(frozen=True)
class Pinned:
    """A Hugging Face model at one commit."""

    name: str
    revision: str

    def model(self, auto_class: str, dtype: str) -> Any:
        """The model, as this `Auto` class of transformers loads it."""
        return getattr(transformers, auto_class).from_pretrained(self.name, revision=self.revision, dtype=dtype)

    def tokenizer(self) -> Any:
        """Its `tokenizers.Tokenizer`, to which "[SEP]" in a text is only text."""
        tokenizer = Tokenizer.from_file(cached_file(self.name, "tokenizer.json", revision=self.revision))
        tokenizer.encode_special_tokens = True
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer


@dataclass(frozen=True)
class Checkpoint:
    """A base for the cross-encoder, and the sentence embedder that retrieves for it."""

    name: str
    base: Pinned
    embedder: Pinned

    @property
    def adapter(self) -> Path:
        """Where `make train` puts its adapter."""
        return Path(__file__).with_name("adapters") / f"{self.name}.safetensors"


ENGLISH = Checkpoint(
    "english",
    Pinned("MoritzLaurer/deberta-v3-base-zeroshot-v2.0", "8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8"),
    Pinned("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"),
)
MULTILINGUAL = Checkpoint(
    "multilingual",
    Pinned("MoritzLaurer/mDeBERTa-v3-base-mnli-xnli", "8adb042d524ecd5c26d3e3ba0e3fbcf7e2d0864c"),
    Pinned("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"),
)
