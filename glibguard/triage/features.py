"""What the classifier sees of a sentence: a multilingual embedding, and hashed n-grams for its exact wording."""

import re
import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import torch
lazy import transformers
lazy from tokenizers import Tokenizer

from glibguard.errors import JudgeError
from glibguard.models.loading import SmallModel
lazy from glibguard.models.onednn import inference_view

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BUCKETS = 2**15
_BATCH = 16
_TOKEN = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|\w+|[^\w\s]")


def ngrams(text: str) -> NDArray[np.intp]:
    """The buckets of a text's words, stems and word pairs, with extra weight on how it opens."""
    # Closing punctuation is left out so that a missing question mark cannot count against a question.
    words = _TOKEN.findall(text.casefold().strip(" .?!。？！¿¡"))
    grams = [*words, *map(" ".join, pairwise(["^", *words, "$"]))]
    grams += [f"{word[:5]}~" for word in words if len(word) >= 5]
    grams += [f"{words[0]}&{word}" for word in words[1:]]
    grams += [f"@{word}" for word in words[:4]] + ["^^" + " ".join(words[:count]) for count in (1, 2, 3)]
    return np.unique([zlib.crc32(gram.encode(errors="replace")) % BUCKETS for gram in grams])


class SentenceEncoder:
    """Embeds sentences on the CPU. It loads on first use and may be shared between threads."""

    def __init__(self) -> None:
        self._model = SmallModel("triage model", MODEL, _load)

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One row for each text."""
        with self._model.held() as loaded:
            try:
                # Texts of like length share a batch, so that little is spent on padding.
                ordered = sorted(set(texts), key=len)
                batches = [ordered[start : start + _BATCH] for start in range(0, len(ordered), _BATCH)]
                rows = {t: row for b in batches for t, row in zip(b, _embed(*loaded, b), strict=True)}
                return np.array([rows[text] for text in texts])
            except Exception as error:
                raise JudgeError(
                    f"The triage model failed with {type(error).__name__}. Retry, or set check_every_turn=True."
                ) from error


def _load(name: str) -> tuple[Any, Any]:
    model = transformers.AutoModel.from_pretrained(name, dtype="float32").to("cpu")
    # `AutoTokenizer` takes three times as long over this vocabulary of 250,000.
    tokenizer = Tokenizer.from_file(transformers.utils.cached_file(name, "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding(pad_id=tokenizer.token_to_id("<pad>"))
    return inference_view(model), tokenizer


def _embed(model: Any, tokenizer: Any, texts: Sequence[str]) -> NDArray[np.float32]:
    batch = tokenizer.encode_batch(list(texts))
    ids, mask = torch.tensor([row.ids for row in batch]), torch.tensor([row.attention_mask for row in batch])
    with torch.inference_mode():
        layers = model(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
    mask = mask.unsqueeze(-1)
    # The last layer's mean is trained to keep the topic. Earlier layers, the start token and the first word keep more
    # of the sentence's form, which is what tells a request for a poem from a question about one.
    views = [(layers[n] * mask).sum(1) for n in (4, 8, 12)]
    views += [layers[n][:, 0] for n in (8, 12)] + [layers[n][:, 1] for n in (4, 10)]
    views.append(layers[10].masked_fill(mask == 0, -torch.inf).amax(1))
    return np.asarray(torch.cat([torch.nn.functional.normalize(view) for view in views], 1), dtype=np.float32)
