"""The options that commands share, and the guard that they describe. Importing this stays cheap, for `--help`."""

import functools
import inspect
import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, Any

import typer

from glibguard.errors import InputError
from glibguard.models.loading import DEFAULT_MODEL
lazy from glibguard.backends.base import Backend
lazy from glibguard.backends.local.backend import LocalBackend
lazy from glibguard.backends.remote import RemoteBackend
lazy from glibguard.guard import GuardedGenerator
lazy from glibguard.judges import AnswerJudge, NLIJudge
lazy from glibguard.policy import GhostGuard
lazy from glibguard.risk.calibration import Calibration
lazy from glibguard.runtime.defaults import default_nli, server_verifier
lazy from glibguard.verifier import Verifier, policy_for


def _model(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Model")


def _fallback(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Fallback")


def _policy(*names: str, text: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Policy", show_default=False)


class Precision(StrEnum):
    """The number formats that a model can be loaded in."""

    FLOAT32 = auto()
    BFLOAT16 = auto()
    FLOAT16 = auto()


class Trigger(StrEnum):
    """The mildest action that sends a turn to the fallback."""

    ABSTAIN = auto()
    FLAG = auto()


#: These are about one local model's files.
_LOADING = ("revision", "image_options")
_FALLBACK_OPTIONS = ("fallback", "fallback_server", "fallback_calibration", "fallback_on")


@dataclass(frozen=True)
class GuardOptions:
    """Which model to guard, and how."""

    model: Annotated[str | None, _model(f"A Hugging Face model or a folder. Default: {DEFAULT_MODEL}.")] = None
    server: Annotated[
        str | None, _model("The URL of an OpenAI-compatible server. Its key is read from GLIBGUARD_SERVER_API_KEY.")
    ] = None
    device: Annotated[str | None, _model("Such as cpu or cuda:1. Default: the best that this machine has.")] = None
    dtype: Annotated[Precision | None, _model("Default: half precision where it is fast, else float32.")] = None
    revision: Annotated[str | None, _model("The model's branch, tag or commit on the Hugging Face Hub.")] = None
    image_options: Annotated[str | None, _model("A JSON object of settings for the model's image processor.")] = None
    nli: Annotated[str | None, _model("The MNLI checkpoint that the judge uses.")] = None
    verifier: Annotated[
        str | None, _model("The model that checks claims against a context: a pair classifier, or --verifier-server's.")
    ] = None
    verifier_server: Annotated[
        str | None,
        _model("The URL of a strong model to check claims. Its key is read from GLIBGUARD_VERIFIER_API_KEY."),
    ] = None
    calibration: Annotated[Path | None, _policy(text="A file from `glibguard calibrate`.")] = None
    allow_mismatch: Annotated[bool, _policy("--allow-mismatch", text="Use a calibration made for another set-up.")] = (
        False
    )
    sample_above: Annotated[float | None, _policy(text="Draw samples above this risk.")] = None
    flag_above: Annotated[str | None, _policy(text="Flag above this risk, or 'none' for answer-or-abstain.")] = None
    abstain_above: Annotated[str | None, _policy(text="Abstain above this risk, or 'none' to only flag.")] = None
    max_samples: Annotated[int | None, _policy(text="The most samples for a turn. 0 is the single-pass mode.")] = None
    abstention_message: Annotated[str | None, _policy(text="What to say in place of a withheld draft.")] = None
    gap_mark: Annotated[str | None, _policy(text="What to put in place of a claim that is left out.")] = None
    check_every_turn: Annotated[bool, _policy("--check-every-turn", text="Check small talk and poems too.")] = False
    require_support: Annotated[bool, _policy("--require-support", text="Abstain on claims that the context lacks.")] = (
        False
    )
    abstain_on_asides: Annotated[
        bool, _policy("--abstain-on-asides", text="Withhold a whole reply for one risky claim, instead of trimming it.")
    ] = False
    fallback: Annotated[str | None, _fallback("A stronger model, which gets the turns that the first withholds.")] = (
        None
    )
    fallback_server: Annotated[
        str | None, _fallback("The URL of its server. That key is read from GLIBGUARD_FALLBACK_API_KEY.")
    ] = None
    fallback_calibration: Annotated[Path | None, _fallback("Its file from `glibguard calibrate`.")] = None
    fallback_on: Annotated[Trigger | None, _fallback("With flag, it gets flagged and trimmed turns too.")] = None
    #: The variable that holds the server's key.
    _key_variable = "GLIBGUARD_SERVER_API_KEY"

    def settings(self) -> dict[str, Any]:
        """The `policy`, `judge`, `verifier` and `calibration` of a guard or a checker. None of them loads a model."""
        calibration = None if self.calibration is None else Calibration.load(self.calibration)
        given = {field.name: getattr(self, field.name, None) for field in fields(GhostGuard)}
        chosen = {name: value for name, value in given.items() if value is not None and value is not False}
        chosen |= {name: _threshold(name, chosen[name]) for name in ("flag_above", "abstain_above") if name in chosen}
        policy = replace(policy_for(None, calibration), **chosen)
        judge = AnswerJudge(default_nli(self.device) if self.nli is None else NLIJudge(self.nli, device=self.device))
        if self.server is not None and self.verifier is None and self.verifier_server is None:
            verifier = server_verifier(self._remote, calibration, self.device)
        else:
            verifier = self._verifier()
        return {"policy": policy, "calibration": calibration, "verifier": verifier, "judge": judge}

    def verifier_alone(self, **unused: object) -> Verifier:
        """The verifier, for --verifier-only. `unused` holds the command's own options that need a generator."""
        unused |= {name: getattr(self, name) for name in ("model", "server", "dtype", "nli", *_LOADING)}
        unused |= {"sample_above": self.sample_above, "max_samples": self.max_samples or None}
        if given := _named(unused):
            raise InputError(f"--verifier-only uses no generator. Leave out {given}.")
        settings = {name: value for name, value in self.settings().items() if name in ("policy", "calibration")}
        return self._verifier(allow_mismatch=self.allow_mismatch, **settings)

    def _verifier(self, **settings: Any) -> Verifier:
        if self.verifier_server is None:
            return Verifier(self.verifier, device=self.device, **settings)
        key = os.environ.get("GLIBGUARD_VERIFIER_API_KEY")
        return Verifier.from_server(
            self.verifier_server, model=self.verifier, api_key=key, device=self.device, **settings
        )

    @functools.cached_property
    def _remote(self) -> RemoteBackend:
        """The generator and the verifier share it, so that the server is probed once."""
        return RemoteBackend(self.server or "", model=self.model, api_key=os.environ.get(self._key_variable))

    def require_one_model(self, command: str) -> None:
        """Refuse a fallback, for a command that measures or judges with one model."""
        if given := _named({name: getattr(self, name) for name in _FALLBACK_OPTIONS}):
            raise InputError(f"`{command}` works on one model at a time. Leave out {given}, and run it for each.")

    def backend(self) -> Backend:
        """Load the model, or connect to its server."""
        if self.server is not None:
            if given := _named({name: getattr(self, name) for name in _LOADING}):
                raise InputError(f"A server has loaded its model already. Leave out {given}.")
            return self._remote
        dtype = self.dtype and self.dtype.value
        images = json_option("--image-options", self.image_options or "null", '{"do_image_splitting": false}')
        pinned = {} if self.revision is None else {"revision": self.revision}
        name = self.model or DEFAULT_MODEL
        return LocalBackend.from_pretrained(name, device=self.device, dtype=dtype, image_options=images, **pinned)

    def build(self, **more: Any) -> GuardedGenerator:
        """The guard. Bad settings are refused before the model loads."""
        settings = self.settings()
        if behind := self._behind():
            settings |= {"fallback": behind.build(), "fallback_on": (self.fallback_on or Trigger.ABSTAIN).value}
        return GuardedGenerator(self.backend(), allow_mismatch=self.allow_mismatch, **settings, **more)

    def _behind(self) -> GuardOptions | None:
        """The fallback's options: its own model, server and calibration, and the rest as for the first."""
        if self.fallback is None and self.fallback_server is None:
            if given := _named({name: getattr(self, name) for name in _FALLBACK_OPTIONS}):
                raise InputError(f"There is no fallback for {given}. Pass --fallback MODEL or --fallback-server URL.")
            return None
        own = {"model": self.fallback, "server": self.fallback_server, "calibration": self.fallback_calibration}
        chosen: dict[str, Any] = asdict(self) | dict.fromkeys((*_FALLBACK_OPTIONS, *_LOADING)) | own
        return _FallbackOptions(**chosen)


class _FallbackOptions(GuardOptions):
    """One server's key is never sent to another."""

    _key_variable = "GLIBGUARD_FALLBACK_API_KEY"


def _named(options: dict[str, object]) -> str:
    """Those that were given, as they are spelt on the command line."""
    return " and ".join(f"--{name.replace('_', '-')}" for name, value in options.items() if value is not None)


def json_option(name: str, text: str, example: str) -> Any:
    """The value of an option that is written in JSON."""
    try:
        return json.loads(text)
    except ValueError:
        raise InputError(f"{name} must be JSON, such as '{example}'.") from None


def _threshold(name: str, text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise InputError(f"--{name.replace('_', '-')} must be a number from 0 to 1 or 'none', not {text!r}.") from None


def with_guard_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option for each field of its parameters that are dataclasses, such as `GuardOptions`."""
    declared = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {each.name: each.annotation for each in declared if is_dataclass(each.annotation)}

    @functools.wraps(command)
    def wrapped(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{field.name: arguments.pop(field.name) for field in fields(group)})
        command(**arguments)

    listed = [each for each in declared if each.name not in groups]
    listed += [each for group in reversed(groups.values()) for each in inspect.signature(group).parameters.values()]
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in listed]
    wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapped
