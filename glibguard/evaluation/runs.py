"""Run files: every generation that an evaluation needs, recorded once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path

from glibguard.backends.base import Backend
from glibguard.backends.driver import batches
from glibguard.errors import InputError
from glibguard.evaluation.files import Source
from glibguard.evaluation.identity import NO_GENERATOR
from glibguard.evaluation.recording import NO_ANSWER, Record, RecordingSettings, record_batch
from glibguard.grading.examples import Example
from glibguard.pipeline import Checker
from glibguard.storage import journal
from glibguard.turn.generation import Generation

FORMAT = "glibguard-run"
SUFFIX = ".run.jsonl"


@dataclass(frozen=True)
class Run:
    """A run file's header and records."""

    path: Path
    identity: Mapping[str, str]
    settings: RecordingSettings
    records: tuple[Record, ...]

    @property
    def name(self) -> str:
        """What reports call it."""
        return self.path.name.removesuffix(SUFFIX)

    @property
    def samples(self) -> int:
        """The most samples that any row has."""
        return max((len(record.samples) for record in self.records), default=0)


def is_run(path: Source) -> bool:
    """Whether this is a run file, whatever its name."""
    return bool(journal.header_of(path, FORMAT))


def read_run(path: Source, limit: int | None = None) -> Run:
    """Open a run file, which may be unfinished. `limit` takes only its first rows."""
    with journal.reading(Path(path), FORMAT) as file:
        try:
            records = tuple(map(Record.from_dict, islice(file.entries(), limit)))
            return Run(Path(path), dict(file.header["identity"]), RecordingSettings(**file.header["settings"]), records)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({type(error).__name__}). Record it again to a new path.") from None


def logged_run(name: Source, examples: Iterable[Example]) -> Run:
    """Logged answers as a run that no generator had a part in. It is held in memory."""

    def record(example: Example) -> Record:
        if example.problem or example.answer is None:
            return Record(example, error=example.problem or NO_ANSWER)
        return Record(example, Generation(example.answer))

    return Run(Path(name), NO_GENERATOR, RecordingSettings(samples=0, p_true=False), tuple(map(record, examples)))


def record_run(
    backend: Backend,
    examples: Iterable[Example],
    path: Source,
    *,
    settings: RecordingSettings | None = None,
    checker: Checker | None = None,
    limit: int | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Run:
    """Record the examples that `path` does not hold yet, and try again those that failed.

    With a `checker`, the samples that a live guard draws at a draft's facts are recorded too.
    `limit` takes only the first rows, of the examples and of the file. `on_progress` gets each count of rows done.
    """
    if limit is not None and limit < 1:
        raise InputError(f"limit must be at least 1, not {limit}.")
    settings, advance = settings or RecordingSettings(), on_progress or (lambda rows: None)
    settings.request(Example("", "Are the settings valid?"))
    if (settings.samples or 0) < 0:
        raise InputError(f"samples must be at least 0, not {settings.samples}.")
    identity: dict[str, str | None] = dict(backend.identity)
    if header := journal.header_of(path, FORMAT):
        # Settings that the caller left open go on as the file began.
        begun, named = header.get("settings", {}), header.get("identity", {})
        left_open = {name: begun.get(name) for name, value in vars(settings).items() if value is None}
        settings = replace(settings, **left_open)
        # A run that names no revision may be from before they were recorded.
        if "revision" not in named:
            identity.pop("revision", None)
        if "image_options" in named:
            identity.setdefault("image_options", None)

    def matches(example: Example, entry: journal.Entry) -> bool:
        return example.digest == Example.from_dict(entry["example"]).digest

    def keep(example: Example, entry: journal.Entry) -> bool:
        advance(kept := bool(example.problem) or not entry.get("error"))
        return kept

    def record(todo: Iterable[Example]) -> Iterator[journal.Entry]:
        for batch in batches(todo, backend.batch_size * backend.concurrency):
            yield from (one.to_dict() for one in record_batch(backend, batch, settings, checker))
            advance(len(batch))

    with journal.writing(Path(path), FORMAT, identity=identity, settings=asdict(settings)) as file:
        file.complete(islice(examples, limit), record, matches, keep, limit)
    return read_run(path, limit)
