"""The verifiers that run on this machine: our own cross-encoder, or a pair classifier of the user's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit
lazy import torch
lazy from safetensors.torch import load_file

from glibguard.claims.pieces import Piece, Role
from glibguard.errors import JudgeError, RequestCancelledError
from glibguard.models.cache import PairCache
from glibguard.models.hardware import best_device, has_bfloat16
from glibguard.models.loading import SmallModel
from glibguard.text.languages import is_english, language
from glibguard.turn.conversation import Intent, Passage, Turn
from glibguard.turn.request import Request
from glibguard.verdict import Evidence
from glibguard.verifiers.checkpoints import ENGLISH, MULTILINGUAL, Checkpoint
from glibguard.verifiers.embedding import Embedder
from glibguard.verifiers.excerpts import Excerpt
from glibguard.verifiers.pairs import Pair, Pairs
from glibguard.verifiers.retrieval import Index
from glibguard.verifiers.verification import Verification
lazy from glibguard.models.onednn import allow_packing, inference_view
lazy from glibguard.verifiers.encoder import CrossEncoder, tokenize

#: A piece whose log-odds of being wrong are above this is read again, with this much more of the passages.
_IN_DOUBT, _WIDE_CHARACTERS = 0.0, 1500
#: No log-odds count for more than this, either way.
_SUREST = 7.0
_PAIRS_KEPT, _INDEXES_KEPT = 4096, 8
_SAMPLE_CHARACTERS, _TELLING_CHARACTERS = 600, 30


class AdaptedEncoder:
    """A checkpoint with our adapter. It loads on first use, and may be shared between threads."""

    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self._checkpoint, self._device = checkpoint, device
        self._model = SmallModel("verifier", checkpoint.base.name, self._load)
        #: Gives the encoder's five log-odds for each pair of texts.
        self.scores = PairCache(self._score, _PAIRS_KEPT)

    def _score(self, pairs: Sequence[tuple[str, str]]) -> list[list[float]]:
        with self._model.held() as (model, tokenizer), torch.inference_mode():
            # One pair fills a CPU's matrix units, and alone its scores cannot vary with what else is being read.
            scores = [model([tokenize(tokenizer, *pair)])[0][0].tolist() for pair in pairs]
        if not np.isfinite(scores).all():
            raise JudgeError("The verifier's model returned NaN, so nothing could be checked. Download it again.")
        return scores

    def _load(self, name: str) -> tuple[Any, Any]:
        device, base = self._device, self._checkpoint.base
        dtype = "bfloat16" if has_bfloat16(device) else "float32"
        encoder = CrossEncoder(base.model("AutoModelForSequenceClassification", dtype))
        encoder.merge(load_file(self._checkpoint.adapter))
        allow_packing(encoder.to(device))
        return inference_view(encoder), base.tokenizer()


# Callers name the device in full, so that a guard on "cpu" and a verifier on the default share one copy.
_encoder, _embedder = cache(AdaptedEncoder), cache(Embedder)


@lru_cache(_INDEXES_KEPT)
def index_of(passages: tuple[Passage, ...], checkpoint: Checkpoint, device: str | None) -> Index:
    """The searchable passages. Turns that have the same ones share their index."""
    return Index(passages, lambda texts: _embedder(checkpoint.embedder, device or best_device())(texts))


def checkpoint_for(turn: Turn, piece: Piece | None = None) -> Checkpoint:
    """The multilingual one if the passages or the piece is clearly not in English.

    For a piece that is too short to tell, the question stands in.
    """
    opening = " ".join(text[: _SAMPLE_CHARACTERS // 2] for text in (turn.context or ())[:4])
    texts = [opening, turn.question[-_SAMPLE_CHARACTERS:]]
    if piece and piece.role is not Role.CODE and (len(piece.text) >= _TELLING_CHARACTERS or not piece.text.isascii()):
        texts = [opening, piece.text] if language(piece.text) else texts
    return MULTILINGUAL if turn.intent is Intent.TRANSLATE or not all(map(is_english, texts)) else ENGLISH


def evidence_of(turn: Turn, excerpts: Iterable[Excerpt]) -> tuple[Evidence, ...]:
    """Excerpts in the passages' own characters. Those of the system prompt are not for an end user to see."""
    passages = turn.passages
    cited = ((passages[e.passage], e.start, e.end) for e in excerpts if e.passage < len(passages))
    return tuple(Evidence(passage.id, start, end, passage.text[start:end]) for passage, start, end in cited)


class LocalReader:
    """Reads each piece with our cross-encoder."""

    name, remote = "glibguard-verifier-1", False

    def __init__(self, device: str | None = None) -> None:
        self._device = device

    def read(self, request: Request, pieces: Sequence[Piece]) -> list[Verification]:
        turn, verifications = request.turn, []
        pairs = cache(lambda chosen: Pairs(turn, index_of(turn.sources, chosen, self._device)))
        for piece in pieces:
            if request.cancelled.is_set():
                raise RequestCancelledError("The request was cancelled before it had a verdict.")
            checkpoint = checkpoint_for(turn, piece)
            verifications.append(self._verify(turn, piece, checkpoint, pairs(checkpoint)))
        return verifications

    def _verify(self, turn: Turn, piece: Piece, checkpoint: Checkpoint, pairs: Pairs) -> Verification:
        encoder = _encoder(checkpoint, self._device or best_device())

        def scores(pair: Pair) -> NDArray[np.float64]:
            return np.clip(encoder.scores([(pair.first, pair.second)])[0], -_SUREST, _SUREST)

        pair = pairs.of(piece)
        narrow = wide = scores(pair)
        if narrow[0] > _IN_DOUBT and not pair.premise.whole:
            wide = scores(pair := pairs.of(piece, _WIDE_CHARACTERS))
        wrong, contradicted, nothing, declines, wrong_word = wide.tolist()
        miscited = 0.0
        if pair.cited and pair.premise.closest and pair.premise.closest[0].passage not in pair.cited:
            miscited = max(0.0, float(expit(scores(pairs.of(piece, only_cited=True))[0]) - expit(wrong)))
        features = {
            "encoder_bias": 1.0,
            "encoder_wrong": wrong,
            "encoder_wrong_narrow": float(narrow[0]),
            "encoder_wrong_word": wrong_word,
            "encoder_remark_bias": float(expit(nothing)),
            "miscited": miscited,
        }
        evidence = evidence_of(turn, pair.premise.closest)
        # How a piece is wrong means little if the encoder finds it sound, and only an exact match doubts it.
        contradiction = float(expit(contradicted) * min(1.0, 2 * expit(wrong)))
        return Verification(features, contradiction, nothing > 0, declines > 0, evidence)


class Classifier(Protocol):
    """Your own model for a `Verifier`. It may have a `name`, which calibrations record in place of its class's."""

    def probabilities(self, pairs: Sequence[tuple[str, str]]) -> ArrayLike:
        """For each passage and claim: (supported, unsupported), or (supported, unsupported, contradicted)."""


class ClassifierReader(LocalReader):
    """Asks a user's classifier. Ours only says which pieces assert nothing, which no such classifier can."""

    def __init__(self, classifier: Classifier, device: str | None = None) -> None:
        super().__init__(device)
        self.name = str(getattr(classifier, "name", type(classifier).__name__))
        self._probabilities = PairCache(lambda pairs: _probabilities(classifier, pairs), _PAIRS_KEPT)

    def read(self, request: Request, pieces: Sequence[Piece]) -> list[Verification]:
        turn = request.turn
        remarks = super().read(replace(request, turn=turn.without_sources()), pieces)
        pairs = Pairs(turn, index_of(turn.sources, checkpoint_for(turn), self._device))
        return [self._classified(turn, pairs.of(piece), remark) for piece, remark in zip(pieces, remarks, strict=True)]

    def _classified(self, turn: Turn, pair: Pair, remark: Verification) -> Verification:
        if remark.asserts_nothing or remark.declines or not pair.premise.text:
            return remark
        supported, unsupported, contradicted = self._probabilities([(pair.premise.text, pair.second)])[0]
        features = {"classifier_bias": 1.0, "classifier_wrong": float(np.clip(-logit(supported), -_SUREST, _SUREST))}
        share = contradicted / (unsupported + contradicted) if contradicted else 0.0
        return Verification(features, share, evidence=evidence_of(turn, pair.premise.closest))


def _probabilities(classifier: Classifier, pairs: Sequence[tuple[str, str]]) -> list[list[float]]:
    scores = np.asarray(classifier.probabilities(pairs), dtype=np.float64)
    if scores.shape not in ((len(pairs), 2), (len(pairs), 3)) or not ((scores >= 0) & (scores <= 1)).all():
        raise JudgeError("The verifier did not give each pair two or three probabilities, so nothing could be checked.")
    return list(np.pad(scores, ((0, 0), (0, 3 - scores.shape[1]))).tolist())
