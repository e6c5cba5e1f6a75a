"""The guard answers a question that the model knows, and abstains on one that it does not."""

from rich.console import Console

from glibguard import GuardedGenerator
from glibguard.cli import display

QUESTIONS = [
    "What is the capital of France?",
    "Who won the 1931 chess championship of Tasmania?",
]


def main(guard: GuardedGenerator) -> None:
    console = Console()
    for question in QUESTIONS:
        console.rule(question, align="left")
        with console.status("Answering"):
            verdict = guard.ask(f"Answer in one short sentence. {question}", max_new_tokens=48)
        console.print(display.reply(verdict), display.summary(verdict), sep="\n")
        if verdict.spans:
            console.print(f"Riskiest span: {verdict.spans[0].text!r}", markup=False, highlight=False)
        # An operator may look at a withheld draft, as we do here. An end user should only get `verdict.text`.
        console.print(display.energies(verdict, reveal=True), "")


if __name__ == "__main__":
    main(GuardedGenerator.from_pretrained())
