"""Run files: every generation that an evaluation needs, recorded once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from glibguard.engine.backend import Backend
from glibguard.engine.driver import batches
from glibguard.errors import InputError
from glibguard.evaluation import journal
from glibguard.evaluation.files import Source
from glibguard.evaluation.recording import Record, Settings, record_batch
from glibguard.grading.examples import Example

FORMAT = "glibguard-run"
SUFFIX = ".run.jsonl"


@dataclass(frozen=True)
class Run:
    """A run file's header and records."""

    path: Path
    identity: Mapping[str, str]
    settings: Settings
    records: tuple[Record, ...]

    @property
    def name(self) -> str:
        """What reports call it."""
        return self.path.name.removesuffix(SUFFIX)


def is_run(path: Source) -> bool:
    """Whether this is a run file, whatever its name."""
    return journal.kind_of(Path(path)) == FORMAT


def read_run(path: Source) -> Run:
    """Open a run file, which may be unfinished."""
    with journal.reading(Path(path), FORMAT) as file:
        try:
            settings = Settings(**file.header["settings"])
            return Run(
                Path(path), dict(file.header["identity"]), settings, tuple(map(Record.from_dict, file.entries()))
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({type(error).__name__}). Record it again to a new path.") from None


def record_run(
    backend: Backend,
    examples: Iterable[Example],
    path: Source,
    *,
    settings: Settings | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Run:
    """Record the examples that `path` does not hold yet. `on_progress` is told of each count of rows done."""
    settings, left = settings or Settings(), iter(examples)
    advance = on_progress or (lambda rows: None)
    settings.request(Example("", "Are the settings valid?"))
    if settings.samples < 0:
        raise InputError(f"samples must be at least 0, not {settings.samples}.")

    def recorded(example: Example, entry: journal.Entry) -> bool:
        return example.digest == Example.from_dict(entry["example"]).digest

    with journal.writing(Path(path), FORMAT, identity=dict(backend.identity), settings=asdict(settings)) as file:
        advance(sum(1 for _ in file.resume(left, recorded)))
        for batch in batches(left, backend.batch_size * backend.concurrency):
            file.append(record.to_dict() for record in record_batch(backend, batch, settings))
            advance(len(batch))
    return read_run(path)
