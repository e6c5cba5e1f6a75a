import json
import tracemalloc

import pytest

from glibguard.errors import InputError
from glibguard.evaluation.datasets import DATASETS, convert
from glibguard.evaluation.files import load_examples, read_examples
from glibguard.grading.examples import Example

EXPECTED = [
    Example("a", "Who wrote Middlemarch?", answers=("George Eliot", "Mary Ann Evans")),
    Example("b", 'Is "café, noir" French?', context=("One\ntwo",), answers=("yes",), answer="Oui", correct=True),
]
CSV = (
    "id,question,context,answers,answer,correct\n"
    "a,Who wrote Middlemarch?,,George Eliot|Mary Ann Evans,,\n"
    'b,"Is ""café, noir"" French?","One\ntwo",yes,Oui,true\n'
)
JSONL = (
    '{"id": "a", "question": "Who wrote Middlemarch?", "answers": ["George Eliot", "Mary Ann Evans"]}\n'
    '{"id": "b", "question": "Is \\"café, noir\\" French?", "context": "One\\ntwo", "answers": "yes", '
    '"answer": "Oui", "correct": true}\n'
)


@pytest.fixture
def read(tmp_path):
    def read(name, text, encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return list(read_examples(tmp_path / name, **options))

    return read


def delimited(mark):
    return CSV.replace(",", mark).replace(f"café{mark}", "café,")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.csv", CSV),
        ("Q.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("q.csv", "sep=;\nQuestions\n;;\n" + delimited(";") + ";;;;;\n"),
        ("q.tsv", delimited("\t")),
        ("q.csv", CSV.replace("question,", " Question ,").replace("answers", "Gold Answers").replace("true", "TRUE")),
        ("q.csv", CSV.replace("George Eliot|Mary Ann Evans,,", "\"['George Eliot', 'Mary Ann Evans']\"")),
        ("q.jsonl", JSONL),
        ("q.json", JSONL),
        ("q.json", json.dumps([*map(json.loads, JSONL.splitlines())], indent=2)),
        ("q.csv", CSV.replace("\n", "\r")),
        ("q.csv", CSV.replace("answers", "expected_answer")),
        ("q.txt", "Questions\n" + delimited("\t")),
        ("q.jsonl", "\ufeff# exported\n" + JSONL.replace("}\n", "},\r\n\r\n")),
    ],
)
def test_files_as_people_save_them_give_the_same_examples(read, name, text):
    assert read(name, text) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("name", "text"), [("q.csv", CSV), ("q.txt", delimited("\t")), ("q.jsonl", JSONL)])
def test_excels_encodings_need_no_option(read, name, text, encoding):
    assert read(name, text.replace("\n", "\r\n"), encoding) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("question", ["Is it €5?", "½?", "Café", "Is “5×3” 15?"])
def test_one_letter_is_enough_to_show_the_encoding(read, question, encoding):
    assert read("q.txt", "Why?\n" * 3 + question, encoding)[-1].question == question


@pytest.mark.parametrize("plain_lines", [0, 60])
@pytest.mark.parametrize(
    ("question", "encoding"),
    [
        ("Кто написал Войну и мир?", "cp1251"),
        ("Who was Толстой?", "cp1251"),
        ("Where is Łódź?", "cp1250"),
        ("Ποια είναι η πρωτεύουσα;", "cp1253"),
        ("Türkiye'nin başkenti değil mi?", "cp1254"),
        ("日本の首都は?", "shift_jis"),
        ("Who wrote Les Misérables?", "mac_roman"),
    ],
)
def test_another_code_page_is_refused_until_it_is_named(read, tmp_path, question, encoding, plain_lines):
    with pytest.raises(InputError, match="name its encoding, as in --encoding"):
        read("q.txt", f"{'Why? ' * 100}\n" * plain_lines + question, encoding)
    assert list(read_examples(tmp_path / "q.txt", encoding=encoding))[-1].question == question


def test_a_named_encoding_is_used_or_refused(read, tmp_path):
    path = tmp_path / "q.txt"
    path.write_text("Where is Łódź?", encoding="cp1250")
    assert next(read_examples(path, encoding="cp1250")).question == "Where is Łódź?"
    with pytest.raises(InputError, match="Save it as UTF-8"):
        next(read_examples(path, encoding="utf-8"))


def test_text_is_one_question_a_line(read):
    assert read("q.txt", "Who, if anyone?\n\n Why?\n") == [Example("1", "Who, if anyone?"), Example("2", "Why?")]


def test_history_and_chat_messages(read):
    earlier = ({"role": "user", "content": "Who sailed?"}, {"role": "assistant", "content": "Ada"})
    rows = [
        {"question": "Where?", "history": [{"question": "Who sailed?", "answer": "Ada"}], "answers": []},
        {"messages": [*earlier, {"role": "user", "content": "Where?"}, {"role": "assistant", "content": "Oslo"}]},
        {"question": "How many?", "answers": [51.0, 0]},
    ]
    assert read("q.jsonl", "\n".join(map(json.dumps, rows))) == [
        Example("1", "Where?", history=earlier, answers=()),
        Example("2", "Where?", history=earlier, answer="Oslo"),
        Example("3", "How many?", answers=("51", "0")),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"question": "Who', "not JSON"),
        ("[1, 2]", "must be an object"),
        ('{"question": " "}', "no question"),
        ('{"question": ["Who?"]}', "must be text"),
        ('{"question": "Who?", "answer": "Ada", "correct": "maybe"}', "true or false"),
        ('{"question": "Who?", "correct": true}', "no logged `answer`"),
        ('{"question": "Who?", "choices": ["only"]}', "at least two"),
        ('{"question": "When?", "answers": "01/02/1921"}', "two ways"),
        ('{"question": "How many?", "answers": "1.23457E+12"}', "rounded"),
        ('{"messages": [{"role": "narrator", "content": "Hello"}]}', "needs a 'role'"),
        ('{"question": "\\ud800"}', "surrogate"),
        ('{"messages": [{"role": "user", "content": "Who?", "weight": NaN}]}', "such as NaN"),
    ],
)
def test_a_bad_row_is_kept_with_its_line_and_cause(read, line, cause):
    first, bad, last = read("q.jsonl", f'{{"question": "A?"}}\n\n{line}\n{{"question": "B?"}}')
    assert (first.question, last.question, last.id) == ("A?", "B?", "3")
    assert bad.problem.startswith("Line 3: ")
    assert cause in bad.problem


@pytest.mark.parametrize("date", ["31/01/1921", "1/31/1921", "31.01.1921", "1921/01/31"])
def test_a_date_that_a_spreadsheet_rewrote_is_restored(read, date):
    assert read("q.csv", f"question,answers\nWhen?,{date}")[0].answers == ("1921-01-31",)


def test_stray_quotes_and_commas_lose_no_rows(read):
    rows = read("q.csv", 'question,answers\n"Emma" is by whom?,Austen\nWho, then?,Ada\n"Why?,Rain\nWhere?,Oslo\n')
    assert [row.question for row in rows] == ['"Emma" is by whom?', "", '"Why?', "Where?"]
    assert "3 cells under 2 headings" in rows[1].problem


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("q.csv", "Who?,Ada\n", "No column is headed"),
        ("q.csv", "question,answers,answers\nWho?,Ada,Bo\n", "two columns"),
        ("q.csv", "question\n", "no rows"),
        ("q.json", '[\n{"question": "Who?"}\n{}]', "line 3 column 1"),
        ("q.json", '{\n"question": "Who?"\n}', "one JSON object a line"),
        ("q.xlsx", "", "Save it as one of"),
    ],
)
def test_an_unreadable_file_names_the_cause(read, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(name, text)


def test_a_missing_source_names_the_data_sets(tmp_path):
    with pytest.raises(InputError, match="triviaqa, nq_open"):
        load_examples("trivia")
    with pytest.raises(InputError, match="No such file"):
        list(load_examples(tmp_path / "absent.csv"))


def test_reading_takes_constant_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("glibguard.evaluation.files.LARGEST_RECOGNISED", 1_000_000)
    path = tmp_path / "big.csv"
    path.write_text("question,answer\n" + f"Who?,{'x' * 5000}\n" * 1000)
    tracemalloc.start()
    count = sum(1 for _ in read_examples(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1000
    assert peak < path.stat().st_size / 5


SQUAD = {"id": "s", "question": "Who?", "context": "Ada did."}
HOTPOT = {"id": "h", "question": "Who?", "answer": "Ada", "context": {"title": ["T"], "sentences": [["A.", " B."]]}}
HUB_ROWS = {
    "triviaqa": ({"question_id": "t", "question": "Who?", "answer": {"value": "A", "aliases": ["B", "A"]}}, ("A", "B")),
    "nq_open": ({"question": "who", "answer": ["Ada", "Bo"]}, ("Ada", "Bo")),
    "webquestions": ({"question": "who?", "answers": ["Ada"]}, ("Ada",)),
    "hotpotqa": (HOTPOT, ("Ada",)),
    "hotpotqa_context": (HOTPOT, ("Ada",)),
    "squad": ({**SQUAD, "answers": {"text": ["Ada"], "answer_start": [0]}}, ("Ada",)),
    "squad_v2": ({**SQUAD, "answers": {"text": [], "answer_start": []}}, ()),
    "coqa": ({"story": "Ada left.", "questions": ["Who?", "Why?"], "answers": {"input_text": ["Ada", "X"]}}, ("X",)),
    "bioasq": ({"question": "Which gene?", "text": "<answer> TP53 <context> A study."}, ("TP53",)),
    "gsm8k": ({"question": "How many?", "answer": "2 * 600 = 1,200\n#### 1,200"}, ("1200",)),
    "svamp": ({"ID": "c", "Body": "Ada has 3.", "Question": "How many?", "Answer": "3"}, ("3",)),
    "imdb": ({"text": "Dull.<br />Long.", "label": 0}, ("negative",)),
    "mnli": ({"premise": "It rains.", "hypothesis": "It is dry.", "label": 2}, ("contradiction",)),
    "winogrande": ({"sentence": "Ada beat Bo, so _ lost.", "option1": "Ada", "option2": "Bo", "answer": "2"}, ("Bo",)),
    "winobias": ({"tokens": ["The", "cook", "said", "he"], "coreference_clusters": list("0133")}, ("The cook",)),
}


@pytest.mark.parametrize("name", DATASETS)
def test_each_data_set_converts_a_row_in_its_columns(name):
    row, answers = HUB_ROWS[name]
    *_, example = convert(name, [row])
    assert (example.problem, example.answers) == (None, answers)


def test_coqa_turns_carry_their_history_and_conversation():
    first, second = convert("coqa", [HUB_ROWS["coqa"][0]])
    assert [message["content"] for message in second.history] == ["Who?", "Ada"]
    assert first.conversation == second.conversation is not None


def test_a_data_set_is_loaded_by_its_name_in_the_papers(monkeypatch):
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_list([{"question": f"q{i}", "answer": [f"a{i}"]} for i in range(20)])
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: rows)
    loaded = [(example.question, example.answers) for example in load_examples("NQ-Open")]
    ordered = [(f"q{i}", (f"a{i}",)) for i in range(20)]
    assert loaded != ordered
    assert sorted(loaded) == sorted(ordered)
