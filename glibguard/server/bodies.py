"""What a client may send. Guard options are built from named fields alone, so no other field can reach the guard."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from glibguard.server.errors import ApiError

# Describing every fault of a long list would hold up the event loop.
type Items[T] = Annotated[list[T], Field(fail_fast=True)]

_MAX_CHOICES = 256
# Parameters that we cannot honour, each with the values that ask for nothing, which many clients send by default.
_ONLY_AS: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "echo": (False,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "top_logprobs": (0,),
    "logit_bias": ({},),
    "modalities": (["text"],),
    "store": (False,),
    "background": (False,),
    "include": ([], ["reasoning.encrypted_content"]),
    "truncation": ("disabled",),
}
# Bookkeeping, which cannot change a reply.
_IGNORED = frozenset({"model", "user", "metadata", "service_tier", "safety_identifier", "prompt_cache_key"})


class Part(BaseModel):
    """An object inside a body."""

    model_config = ConfigDict(strict=True, frozen=True)


class Body(Part):
    """A whole request."""

    model_config = ConfigDict(extra="allow")

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        """Validate JSON, or refuse it with a 400 that names the parameter."""
        try:
            body = cls.model_validate_json(raw)
        except ValidationError as error:
            # Of the ways to read a field that takes several forms, the one that got furthest is what was meant.
            fault = max(error.errors(include_input=False, include_url=False), key=lambda fault: len(fault["loc"]))
            where = ".".join(step for step in map(str, fault["loc"]) if not _is_type(step))
            raise bad(where or None, f"{where or 'The body'}: {fault['msg']}.") from None
        for name, value in (body.model_extra or {}).items():
            if value is not None and name not in _IGNORED and value not in _ONLY_AS.get(name, ()):
                raise bad(
                    name, f"This server cannot honour '{name}'{' with that value' * (name in _ONLY_AS)}. Remove it."
                )
        return body


def _is_type(step: str) -> bool:
    """pydantic puts the type that it tried, such as `list[str]` or a class, in the path to a fault."""
    return "[" in step or step in ("str", "int") or step.startswith("_") or "A" <= step[:1] <= "Z"


def bad(param: str | None, message: str) -> ApiError:
    """The error for one parameter."""
    return ApiError(400, "invalid_parameter", message, param=param)


class _Passage(Part):
    id: str | int | None = None
    text: str


Context = str | _Passage | Items[str | _Passage] | None
Choices = Annotated[Items[str] | None, Field(max_length=_MAX_CHOICES)]
