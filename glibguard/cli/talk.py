"""`glibguard ask` and `glibguard chat`."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.spinner import Spinner
lazy from rich.text import Text

from glibguard.cli.common import GuardOptions, json_option, with_guard_options
from glibguard.cli.files import ContextTokens, Encoding, read_documents
from glibguard.errors import GlibGuardError
from glibguard.turn.messages import Message, as_messages
lazy from glibguard.cli import display
lazy from glibguard.cli.display import printable
lazy from glibguard.guard import GuardedGenerator
lazy from glibguard.runtime.streaming import TextEvent
lazy from glibguard.turn.request import Decoding

Files = Annotated[list[Path] | None, typer.Option(help="A document, or a folder of them, to answer from. Repeatable.")]
System = Annotated[str | None, typer.Option(help="A system prompt.")]
Budget = Annotated[int | None, typer.Option(help="The most tokens in a reply. Default: 256.", min=1)]
Effort = Annotated[str | None, typer.Option(help="How hard a reasoning model thinks, such as none, low or high.")]
ThinkingBudget = Annotated[int | None, typer.Option(help="The most tokens of reasoning. Default: 1024.", min=0)]
TemplateArguments = Annotated[str | None, typer.Option(help="A JSON object of arguments for the chat template.")]
Seed = Annotated[int | None, typer.Option(help="Seeds the samples.")]


@dataclass(frozen=True)
class ReplyOptions:
    """What `ask` and `chat` answer from, and how they write."""

    context: Files = None
    context_tokens: ContextTokens = None
    encoding: Encoding = None
    system: System = None
    max_new_tokens: Budget = None
    reasoning_effort: Effort = None
    max_reasoning_tokens: ThinkingBudget = None
    chat_template_kwargs: TemplateArguments = None
    seed: Seed = None

    @property
    def opening(self) -> list[Message]:
        """The messages before the user's first."""
        return [{"role": "system", "content": self.system}] if self.system else []

    def read(self) -> Callable[[GuardedGenerator, Sequence[Message]], dict[str, Any]]:
        """Gives the options of `GuardedGenerator.ask` for a conversation. Bad ones are refused before a model loads."""
        example = '{"enable_thinking": false}'
        arguments = json_option("--chat-template-kwargs", self.chat_template_kwargs or "{}", example)
        names = ("max_new_tokens", "reasoning_effort", "max_reasoning_tokens", "seed")
        given = {name: getattr(self, name) for name in names} | {"chat_template_kwargs": arguments}
        Decoding.from_options(given)
        documents = read_documents(self.context, self.encoding)

        def options(guard: GuardedGenerator, messages: Sequence[Message]) -> dict[str, Any]:
            return given | {"context": documents and documents.choose(messages, guard, max_tokens=self.context_tokens)}

        return options


@with_guard_options
def ask(
    options: GuardOptions,
    reply: ReplyOptions,
    question: Annotated[str, typer.Argument(help="What to ask.")],
    image: Annotated[list[Path] | None, typer.Option(help="An image to ask about. Repeatable.")] = None,
    choice: Annotated[list[str] | None, typer.Option(help="One of a closed set of answers. Repeatable.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the verdict as JSON.")] = False,
    trace: Annotated[bool, typer.Option("--trace", help="Show each token's energies.")] = False,
    reveal: Annotated[bool, typer.Option("--reveal", help="Include what is withheld in --json and --trace.")] = False,
) -> None:
    """Ask one question."""
    parts = [*({"type": "image", "image": path} for path in image or ()), {"type": "text", "text": question}]
    messages = as_messages([*reply.opening, {"role": "user", "content": parts}])
    settings, guard = reply.read(), options.build()
    with Console(stderr=True).status("Answering"):
        verdict = guard.ask(messages, choices=choice, whole_draft=reveal, **settings(guard, messages))
    if as_json:
        print(json.dumps(verdict.to_dict(reveal=reveal), allow_nan=False))
        return
    console = Console()
    console.print(display.reply(verdict), display.summary(verdict), sep="\n", soft_wrap=True)
    if trace:
        console.print(display.energies(verdict, reveal=reveal))


@with_guard_options
def chat(options: GuardOptions, reply: ReplyOptions) -> None:
    """Talk to the guarded model. /new starts again, and /quit or Ctrl-D leaves."""
    settings, guard, console, history = reply.read(), options.build(), Console(), reply.opening
    while True:
        try:
            said = console.input("[bold]> [/]").strip()
        except EOFError, KeyboardInterrupt:
            return
        if said == "/quit":
            return
        if said == "/new":
            history = reply.opening
        elif said:
            asked = [*history, {"role": "user", "content": said}]
            try:
                shown = _turn(guard, console, asked, **settings(guard, asked))
                history = [*asked, {"role": "assistant", "content": shown}]
            except GlibGuardError as error:
                console.print(f"Error: {printable(str(error))}", style="red", markup=False)
            except KeyboardInterrupt:
                console.print("Stopped.", style="dim")


def _turn(guard: GuardedGenerator, console: Console, messages: list[Message], **options: Any) -> str:
    """Stream one reply, then redraw it with its marks and citations. Returns the text that was shown."""
    text = ""
    events = guard.stream(messages, live=guard.streams_live, **options)
    with closing(events), Live(Spinner("dots"), console=console, transient=True) as live:
        for event in events:
            if isinstance(event, TextEvent):
                text += event.text
                live.update(Text(display.printable(text)))
            else:
                verdict = event.verdict
    console.print(display.reply(verdict), display.summary(verdict), sep="\n", soft_wrap=True)
    return verdict.text
