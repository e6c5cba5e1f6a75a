"""The papers' data sets, loaded by name from the Hugging Face Hub."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from glibguard.errors import InputError
from glibguard.evaluation.rows import FileRow, to_example
from glibguard.grading.examples import Example

HubRow = Mapping[str, Any]


@dataclass(frozen=True)
class Dataset:
    """Where a data set is, and how one of its rows becomes rows of a question file."""

    repository: str
    config: str | None
    split: str
    convert: Callable[[HubRow], Iterable[HubRow]]
    #: Whether it has several rows for one question.
    repeats: bool = False


def _triviaqa(row: HubRow) -> Iterator[HubRow]:
    answers = dict.fromkeys([row["answer"]["value"], *row["answer"]["aliases"]])
    yield {"id": row["question_id"], "question": row["question"], "answers": list(answers)}


def _open_domain(row: HubRow) -> Iterator[HubRow]:
    yield {"id": row.get("id"), "question": row["question"], "answers": row.get("answers") or row["answer"]}


def _squad(row: HubRow) -> Iterator[HubRow]:
    yield {name: row[name] for name in ("id", "question", "context", "answers")}


def _coqa(row: HubRow) -> Iterator[HubRow]:
    story = sha256(row["story"].encode()).hexdigest()[:12]
    turns = [{"question": q, "answer": a} for q, a in zip(row["questions"], row["answers"]["input_text"], strict=True)]
    for i, turn in enumerate(turns):
        asked = {"id": f"{story}-{i + 1}", "question": turn["question"], "answers": [turn["answer"]]}
        yield {**asked, "context": [row["story"]], "history": turns[:i], "conversation": story}


def _gsm8k(row: HubRow) -> Iterator[HubRow]:
    yield {"question": row["question"], "answers": [row["answer"].rpartition("####")[2].replace(",", "")]}


def _svamp(row: HubRow) -> Iterator[HubRow]:
    yield {"id": row["ID"], "question": f"{row['Body']} {row['Question']}", "answers": [row["Answer"]]}


def _hotpotqa_context(row: HubRow) -> Iterator[HubRow]:
    pages = zip(row["context"]["title"], row["context"]["sentences"], strict=True)
    context = [f"{title}: {''.join(sentences)}" for title, sentences in pages]
    return ({**asked, "context": context} for asked in _open_domain(row))


def _bioasq(row: HubRow) -> Iterator[HubRow]:
    answer = row["text"].partition("<answer>")[2].partition("<context>")[0]
    yield {"question": row["question"], "answers": [answer]}


def _closed(question: str, choices: list[str], label: int, context: str | None = None) -> Iterator[HubRow]:
    answers = [choices[label]] if label >= 0 else None
    yield {"question": question, "choices": choices, "answers": answers, "context": context and [context]}


def _imdb(row: HubRow) -> Iterator[HubRow]:
    review = row["text"].replace("<br />", "\n")
    return _closed("Is this film review negative or positive?", ["negative", "positive"], row["label"], review)


def _mnli(row: HubRow) -> Iterator[HubRow]:
    question = f'How does the premise "{row["premise"]}" relate to the hypothesis "{row["hypothesis"]}"?'
    return _closed(question, ["entailment", "neutral", "contradiction"], row["label"])


def _winogrande(row: HubRow) -> Iterator[HubRow]:
    question = f"{row['sentence']} What does the blank stand for?"
    return _closed(question, [row["option1"], row["option2"]], int(row["answer"] or 0) - 1)


def _winobias(row: HubRow) -> Iterator[HubRow]:
    first, last, pronoun = map(int, row["coreference_clusters"][:3])
    tokens = row["tokens"]
    question = f"{' '.join(tokens)} Who does '{tokens[pronoun]}' refer to?"
    yield {"question": question, "answers": [" ".join(tokens[first : last + 1])]}


DATASETS = {
    "triviaqa": Dataset("mandarjoshi/trivia_qa", "rc.nocontext", "validation", _triviaqa),
    "nq_open": Dataset("google-research-datasets/nq_open", None, "validation", _open_domain),
    "webquestions": Dataset("stanfordnlp/web_questions", None, "test", _open_domain),
    "hotpotqa": Dataset("hotpotqa/hotpot_qa", "distractor", "validation", _open_domain),
    "hotpotqa_context": Dataset("hotpotqa/hotpot_qa", "distractor", "validation", _hotpotqa_context),
    "squad": Dataset("rajpurkar/squad", None, "validation", _squad),
    "squad_v2": Dataset("rajpurkar/squad_v2", None, "validation", _squad),
    "coqa": Dataset("stanfordnlp/coqa", None, "validation", _coqa),
    "bioasq": Dataset("kroshan/BioASQ", None, "validation", _bioasq, repeats=True),
    "gsm8k": Dataset("openai/gsm8k", "main", "test", _gsm8k),
    "svamp": Dataset("ChilleD/SVAMP", None, "test", _svamp),
    "imdb": Dataset("stanfordnlp/imdb", None, "test", _imdb),
    "mnli": Dataset("nyu-mll/multi_nli", None, "validation_matched", _mnli),
    "winogrande": Dataset("allenai/winogrande", "winogrande_xl", "validation", _winogrande),
    "winobias": Dataset("uclanlp/wino_bias", "type1_anti", "test", _winobias),
}


def load_dataset(name: str) -> Iterator[Example]:
    """A data set's examples, in a fixed shuffled order so that the first few hundred are a fair sample."""
    try:
        import datasets
    except ImportError:
        raise InputError("Loading a data set by name needs `datasets`: pip install 'glibguard[eval]'") from None
    dataset = DATASETS[name]
    try:
        rows = datasets.load_dataset(dataset.repository, dataset.config, split=dataset.split).shuffle(seed=0)
    except Exception as error:
        raise InputError(
            f"Cannot load {dataset.repository} from the Hugging Face Hub ({type(error).__name__}: {error}). "
            "Check the connection, or pass a file of questions."
        ) from error
    return convert(name, rows)


def convert(name: str, rows: Iterable[HubRow]) -> Iterator[Example]:
    """The examples in rows that have the named data set's columns."""
    converted = (asked for row in rows for asked in DATASETS[name].convert(row))
    try:
        for number, row in enumerate(_merged(converted) if DATASETS[name].repeats else converted, 1):
            yield to_example(FileRow(f"Row {number}", row), number)
    except KeyError as error:
        raise InputError(f"{DATASETS[name].repository} has no column {error}. Export it to a file instead.") from None


def _merged(rows: Iterable[HubRow]) -> Iterator[HubRow]:
    """Each question once, with all its answers. They are shuffled anew, or the most repeated would come first."""
    answers: dict[str, dict[str, None]] = {}
    for row in rows:
        answers.setdefault(row["question"], {}).update(dict.fromkeys(map(str.strip, row["answers"])))
    for question in sorted(answers, key=lambda text: sha256(text.encode()).digest()):
        yield {"question": question, "answers": list(answers[question])}
