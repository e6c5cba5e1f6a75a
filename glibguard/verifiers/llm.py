"""A strong model on a server as the verifier. Code checks what it quotes, and that it judged every piece."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from pydantic import ValidationError

from glibguard.backends.driver import batches
from glibguard.backends.remote import RemoteBackend
from glibguard.backends.remote.errors import RefusedError
from glibguard.claims.pieces import Piece
from glibguard.errors import BackendError, InputError, JudgeError
from glibguard.turn.generation import FinishReason, Generation
from glibguard.turn.messages import Message
from glibguard.turn.request import Request
from glibguard.verdict import Evidence
from glibguard.verifiers.prompt import RESPONSE_FORMAT, Prompts, Ruling, Rulings
from glibguard.verifiers.quotes import Quotable
from glibguard.verifiers.verification import OutageError, Verification

#: Many hosted models refuse a higher limit on a reply, which leaves room for about this many pieces.
_MOST_TOKENS, _MOST_PIECES = 8000, 40
_LEAST_TOKENS, _TOKENS_A_PIECE = 600, 250
_REASON_CHARACTERS = 400
_NOT_QUOTED = "The verifier gave no quotation that is in the passages."
#: The back end's advice names the generator's options.
_OWN_OPTIONS = {"GLIBGUARD_SERVER_API_KEY": "GLIBGUARD_VERIFIER_API_KEY", "--model": "--verifier"}


class LLMReader:
    """Reads a reply's pieces in one request. `renamed` maps words of the back end's errors to those that apply."""

    remote = True

    def __init__(self, backend: RemoteBackend, renamed: Mapping[str, str] = _OWN_OPTIONS) -> None:
        self._backend, self._renamed = backend, renamed
        self._takes_schema = True

    @property
    def name(self) -> str:
        try:
            return self._backend.identity["model"]
        except (BackendError, InputError) as error:
            raise self._failure(error) from None

    def read(self, request: Request, pieces: Sequence[Piece]) -> list[Verification]:
        prompts, verifications = Prompts(request), []
        texts = prompts.quotable
        source = cache(lambda name: Quotable(texts.get(name, "")))
        for batch in batches(pieces, _MOST_PIECES):
            try:
                written = self._ask(request, prompts.messages(batch), len(batch))
            except (BackendError, InputError) as error:
                raise self._failure(error) from None
            rulings = zip(batch, _rulings(written, len(batch)), strict=True)
            verifications += [_verification(prompts, source, piece, ruling) for piece, ruling in rulings]
        return verifications

    def _ask(self, request: Request, messages: Sequence[Message], count: int) -> Generation:
        limit = min(_MOST_TOKENS, _LEAST_TOKENS + _TOKENS_A_PIECE * count)
        # Built from an empty question, since the data is not a turn to find passages in.
        plain = Request.build("?", max_new_tokens=limit, seed=0)
        plain = replace(plain, messages=tuple(messages), cancelled=request.cancelled)
        if self._takes_schema:
            decoding = replace(plain.decoding, extra={"response_format": RESPONSE_FORMAT})
            try:
                return self._backend.draft(replace(plain, decoding=decoding))
            except RefusedError as error:
                # Its subclasses have known causes, such as the prompt's length.
                if type(error) is not RefusedError:
                    raise
        # The instructions give the format too, and the answer is validated either way.
        written = self._backend.draft(plain)
        self._takes_schema = False
        return written

    def _failure(self, error: Exception) -> JudgeError:
        message = f"The verifier failed, so nothing could be checked. {error}"
        for theirs, ours in self._renamed.items():
            message = message.replace(theirs, ours)
        return OutageError(message) if isinstance(error, BackendError) else JudgeError(message)


def _rulings(written: Generation, count: int) -> list[Ruling]:
    """One for each piece, in order."""

    def unusable(fault: str) -> JudgeError:
        return JudgeError(f"The verifier's model {fault}, so the draft could not be checked. Use a stronger one.")

    if written.finish_reason is FinishReason.CONTENT_FILTER:
        raise JudgeError("The verifier's model refused the request or filtered it, so the draft could not be checked.")
    if written.finish_reason is FinishReason.LENGTH:
        raise unusable("ran out of tokens")
    # A server that ignores the schema lets its model put the JSON in a code fence.
    text = written.reply.strip().removeprefix("```json").strip("`")
    try:
        rulings = sorted(Rulings.model_validate_json(text).verdicts, key=lambda ruling: ruling.piece)
    except ValidationError:
        # Its message would quote the draft.
        raise unusable("did not answer in the format that it was given") from None
    if [ruling.piece for ruling in rulings] != list(range(1, count + 1)):
        raise unusable("did not judge each piece once")
    return rulings


def _verification(prompts: Prompts, source: Callable[[str], Quotable], piece: Piece, ruling: Ruling) -> Verification:
    quotes = [quote for quote in ruling.quotes if any(map(str.isalnum, quote.text))]
    places = [source(quote.source).find(quote.text) for quote in quotes]
    evidence = []
    for quote, place in zip(quotes, places, strict=True):
        # A quotation past the text's end is of the passage's id or title.
        if place and (passage := prompts.passages.get(quote.source)) and place[0] < len(passage.text):
            text = passage.text[slice(*place)]
            evidence.append(Evidence(passage.id, place[0], place[0] + len(text), text))

    quoted, cited = {quote.source for quote in quotes}, prompts.cited(piece)
    vouches = ruling.basis in ("supported", "miscited")
    unquoted = vouches and not (places and all(places))
    wrong = unquoted or ruling.basis in ("contradicted", "unsupported")
    miscited = vouches and not wrong and (ruling.basis == "miscited" or (bool(cited) and quoted.isdisjoint(cited)))
    # A reason goes wherever its claim does, and the system prompt must not.
    reason = ruling.reason[:_REASON_CHARACTERS] if (wrong or miscited) and "system" not in quoted else ""
    if miscited and not reason:
        reason = "The passage that it cites is not the one that supports it."
    return Verification(
        {"judge_bias": 1.0, "judge_wrong": float(wrong), "miscited": float(miscited)},
        contradicted=float(ruling.basis == "contradicted"),
        asserts_nothing=ruling.basis == "no_claim",
        declines=ruling.basis == "declines",
        evidence=tuple(dict.fromkeys(evidence)),
        reason=_NOT_QUOTED if unquoted else reason,
        working="\n".join(ruling.working),
    )
