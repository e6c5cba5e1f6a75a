"""`glibguard serve`."""

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from glibguard.cli.common import GuardOptions, with_guard_options
from glibguard.cli.files import ContextTokens, Encoding, read_documents, require_writable
from glibguard.server import ServerSettings, create_app, require_extra
from glibguard.server.settings import KEY_VARIABLE
lazy from glibguard.cli.settings import read_settings
lazy from glibguard.server.listening import reserve, run


def _limit(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Limits")


def _shows(name: str, text: str) -> Any:
    return typer.Option(name, help=text, rich_help_panel="What clients see")


def _recording(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Recording")


def _take_settings(context: typer.Context, file: Path | None) -> None:
    require_extra()
    context.default_map = read_settings(serve, file)


_CONFIG = "A TOML file of options. GLIBGUARD_PORT and the like outrank it, and the command line outranks both."


@dataclass(frozen=True)
class ServerOptions:
    """The options that go to `ServerSettings` as they are."""

    context_tokens: ContextTokens = None
    max_body_bytes: Annotated[int, _limit("A larger request, less images, gets a 413.")] = ServerSettings.max_body_bytes
    max_picture_bytes: Annotated[int, _limit("For all its images.")] = ServerSettings.max_picture_bytes
    max_document_bytes: Annotated[int, _limit("For a file that a visitor adds.")] = ServerSettings.max_document_bytes
    max_tokens: Annotated[int, _limit("The most tokens in a reply, and in its reasoning.")] = ServerSettings.max_tokens
    max_queue: Annotated[int, _limit("Requests waiting or running. One more gets a 429.")] = ServerSettings.max_queue
    deadline: Annotated[float, _limit("Seconds for a whole request, before a 504.")] = ServerSettings.deadline
    details: Annotated[bool, _shows("--details", "Per-token energies, and the clusters of sampled answers.")] = False
    reveal: Annotated[bool, _shows("--reveal", "A withheld draft, in the verdict.")] = False
    shadow: Annotated[bool, _shows("--shadow", "Every draft. What would be withheld is only counted.")] = False
    flag_notice: Annotated[str | None, _shows("--flag-notice", "Text to add at the end of a flagged reply.")] = None
    record: Annotated[Path | None, _recording("Keep each served turn in this file, and take ratings.")] = None
    max_record_bytes: Annotated[int, _recording("No turn is added past this size.")] = ServerSettings.max_record_bytes


@with_guard_options
def serve(
    options: GuardOptions,
    given: ServerOptions,
    config: Annotated[
        Path | None, typer.Option(help=_CONFIG, envvar="GLIBGUARD_CONFIG", is_eager=True, callback=_take_settings)
    ] = None,
    documents: Annotated[
        list[Path] | None, typer.Option(help="A file or a folder to answer from. Repeat it for more.")
    ] = None,
    encoding: Encoding = None,
    host: Annotated[str, typer.Option(help=f"Any address but loopback needs a key in {KEY_VARIABLE}.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes a free one.", min=0, max=65535)] = 8000,
    allow_no_key: Annotated[bool, typer.Option("--allow-no-key", help="Serve other machines with no key.")] = False,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="With no key, a name to answer to besides localhost. Repeat it for more.")
    ] = None,
) -> None:
    """Serve an OpenAI-compatible API and a chat page."""
    settings = ServerSettings(api_key=os.environ.get(KEY_VARIABLE), allowed_hosts=allow_host or (), **asdict(given))
    require_writable([given.record] if given.record else [], [])
    with reserve(host, port, may_expose=allow_no_key or settings.api_key is not None) as reserved:
        if host and host != reserved.getsockname()[0] and ":" not in host:
            # Clients will use the name that it was bound by.
            settings = replace(settings, allowed_hosts=(*settings.allowed_hosts, host.encode("idna").decode()))
        own = read_documents(documents, encoding)
        run(create_app(options.build(), documents=own, **asdict(settings)), reserved, deadline=settings.deadline)
