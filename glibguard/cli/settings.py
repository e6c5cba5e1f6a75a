"""A command's options from the environment and a TOML file. They stand in for the options that are not given."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError, create_model
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, TomlConfigSettingsSource

from glibguard.errors import InputError

PREFIX = "GLIBGUARD_"

# A setting that is not given keeps the command's own default.
_READING = SettingsConfigDict(
    env_prefix=PREFIX, env_ignore_empty=True, coerce_numbers_to_str=True, validate_default=False
)


def read_settings(command: Callable[..., None], file: Path | None) -> dict[str, Any]:
    """The values set for the command's parameters. The environment outranks the file."""
    if file is not None and not file.is_file():
        raise InputError(f"There is no settings file at {file}. Pass the path of a TOML file.")

    class Sources(BaseSettings):
        model_config = _READING

        @classmethod
        def settings_customise_sources(
            cls, settings_cls: type[BaseSettings], *_: Any, **sources: Any
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            return sources["env_settings"], TomlConfigSettingsSource(settings_cls, file)

    kinds = {name: get_args(hint)[0] for name, hint in command.__annotations__.items() if name != "config"}
    fields: dict[str, Any] = {name: (kind, None) for name, kind in kinds.items()}
    try:
        settings: BaseSettings = create_model("Settings", __base__=Sources, **fields)()
    except ValidationError as error:
        # Its own message quotes the value, which may be a key.
        fault = error.errors(include_input=False, include_url=False)[0]
        name = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            raise InputError(
                f"{file} sets {name!r}, which is not an option. Name options as in max_tokens = 512, "
                "and keep keys in the environment."
            ) from None
        where = f"{PREFIX}{name.upper()}" + (f", or {name} in {file}" if file else "")
        example = ', such as ["a", "b"]' if fault["type"] == "list_type" else ""
        raise InputError(f"{fault['msg']}{example}. Correct {where}.") from None
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"Cannot read {file} as TOML: {error}.") from None
    return settings.model_dump(mode="json", exclude_unset=True)
