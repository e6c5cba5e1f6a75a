"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import gc
import io
import os
import sys

import typer

from glibguard.cli.calibrate import calibrate
from glibguard.cli.evaluate import check, evaluate
from glibguard.cli.serve import serve
from glibguard.cli.talk import ask, chat
from glibguard.errors import GlibGuardError
lazy from glibguard.cli.display import printable

_ALLOCATIONS_PER_COLLECTION = 50_000

app = typer.Typer(
    help="Guard a language model: answer, flag or abstain.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback's local variables could show a withheld draft.
    pretty_exceptions_enable=False,
)
for command in (ask, chat, calibrate, evaluate, check, serve):
    app.command("eval" if command is evaluate else None)(command)


def main() -> None:
    """Run a command. One of our errors is a single message and exit status 1."""
    # A terminal's encoding may lack a reply's letters. Bytes that cannot be read are refused later, as a bad prompt.
    for stream, errors in ((sys.stdout, "backslashreplace"), (sys.stdin, "surrogateescape")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=errors)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # With huge pages, PyTorch fills the gigabytes of a model's weights in about half the time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Importing PyTorch makes a million objects that stay, and the collector would keep going over them.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app()
    except GlibGuardError as error:
        sys.exit(f"Error: {printable(str(error))}")
