import re
import runpy
from pathlib import Path

from glibguard import GuardedGenerator

ROOT = Path(__file__).parent.parent


def run(name, capsys, *arguments):
    runpy.run_path(str(ROOT / "examples" / name))["main"](*arguments)
    return capsys.readouterr().out


def test_demo(guard, capsys):
    known, unknown = run("demo.py", capsys, guard).split("Who won")
    assert re.search(r"(?s)ANSWER +risk 0\.\d\d.*Riskiest span: 'Paris'.*spilled.*' Paris' .* riskiest span", known)
    assert "ABSTAIN" in unknown


def test_wrap_generate(model, tokenizer, capsys):
    assert re.search(
        r"Paris.*action='answer'.*energy: -?\d", run("wrap_generate.py", capsys, model, tokenizer), re.DOTALL
    )


def test_rag_stream(guard, capsys):
    assert re.search(r"9 am.*\[answer\].*\[abstain\]", run("rag_stream.py", capsys, guard), re.DOTALL)


def test_the_readmes_python(guard, capsys, monkeypatch):
    monkeypatch.setattr(GuardedGenerator, "from_pretrained", lambda *_: guard)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(code, {})
    answer, *checked = capsys.readouterr().out.splitlines()
    assert "Paris" in answer
    assert checked == re.findall(r"\)  # (.*)", code)[-2:]


def test_the_page_on_evidence_prints_what_it_says(capsys):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/evidence.md").read_text(), re.DOTALL)[0]
    exec(code, {})
    assert capsys.readouterr().out.splitlines()[0] == re.findall(r"\)  # (.*)", code)[0]


def test_the_docs_link_to_files_that_exist():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []
