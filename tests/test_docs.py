"""Runs the code in the README and the manual, each page from top to bottom in a folder of its own.

Python blocks share a namespace. `print(...)  # text` must print that text, unless the comment starts with "e.g.", which
marks output that depends on the model. Every `glibguard` command is parsed, and then run unless it is listed below.
A fake on loopback stands in for each model's server. Running the pages is slow, so `make test` only parses them.
"""

import ast
import logging
import os
import queue
import re
import shlex
import shutil
import sys
import threading
from collections import defaultdict
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from io import StringIO
from pathlib import Path
from string import Template

import pytest
import typer
from markdown_it import MarkdownIt
from scripted import SMOL
from verifiers.judging import JudgingServer
from vision_models import SMOL_VLM, tiny_vision

from glibguard.backends.local.backend import LocalBackend
from glibguard.cli import app
from glibguard.evaluation import recording
from glibguard.server import listening
from glibguard.turn.request import Decoding

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", ROOT / "training/README.md"]
HOSTED = "https://api.openai.com"
CLI = typer.main.get_command(app)
MOST_TOKENS, EVAL_SAMPLES = 12, 2

#: The `glibguard` commands of these pages, and those that hold this text, are only parsed.
ONLY_PARSED = {
    "results.md": "Its measurements take hours, on data that is not distributed.",
    "speed.md": "Its measurements need an idle machine and minutes each.",
    "opentelemetry-instrument": "It needs a collector. test_tracing.py covers the spans.",
}
#: Shell lines that start with these programs are skipped.
SKIPPED = {
    "pip": "It would change the environment. scripts/test-install.sh covers installing.",
    "make": "It builds an environment, and runs these tests or the benchmarks.",
    "python": "The benchmarks take from minutes to hours.",
    "scripts/test-servers.sh": "It installs and starts inference servers.",
}


def fences(page):
    return [token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]


def shell_lines(code):
    """Each command's words, less the variables that are set before it."""
    for line in code.replace("\\\n", " ").splitlines():
        words = shlex.split(re.sub(r"\$\(.*?\)", "", line), comments=True)
        while words and re.match(r"\w+=", words[0]):
            del words[0]
        if words:
            yield words


def write_file(code):
    """Save a block whose first line is a comment with its file's name."""
    Path(code.splitlines()[0].removeprefix("# ")).write_text(code)


def parse(words):
    """The name, the arguments and the options' values of a `glibguard` command."""
    name, *arguments = words[words.index("glibguard") + 1 :]
    return name, arguments, CLI.commands[name].make_context(name, list(arguments)).params


class Reader:
    """Follows one page, with a free port in place of each one that the page names."""

    def __init__(self, page, swaps, stack, servers):
        self.page, self.swaps, self.stack, self.servers = page, swaps, stack, servers
        self.names, self.variables = {"__name__": "page", "print": self.print}, {}
        self.printed = defaultdict(str)
        #: The real address of each server that the page has started, by the address that it shows.
        self.addresses = {}

    def follow(self, fence):
        code = fence.content
        for pattern, replacement in self.swaps.items():
            code = re.sub(pattern, replacement, code)
        if fence.info == "python":
            self.python(code, fence.map[0] + 1)
        elif fence.info in ("bash", "sh"):
            for words in shell_lines(code):
                self.shell([Template(self.addressed(word)).safe_substitute(self.variables) for word in words])
        elif fence.info == "toml":
            write_file(code)
        else:
            assert fence.info in ("", "text", "csv", "json"), f"Nothing runs a block of {fence.info}."

    def addressed(self, text):
        """A page may call only the hosted API, which is faked, or a server that it has started."""
        if HOSTED in text and HOSTED not in self.addresses:
            self.fake(HOSTED)
        return re.sub(r"https?://[\w.:-]+", lambda found: self.addresses[found[0]], text)

    def fake(self, address):
        server = JudgingServer()
        self.stack.callback(server.close)
        self.addresses[address] = server.url.removesuffix("/v1")

    def print(self, *values, file=None, **options):
        shown = StringIO()
        print(*values, file=file or shown, **options)
        self.printed[sys._getframe(1).f_lineno] += shown.getvalue()

    def python(self, code, offset):
        # Blank lines give a traceback the page's own line numbers.
        code = "\n" * offset + self.addressed(code)
        exec(compile(code, self.page, "exec"), self.names)
        for number, line in enumerate(code.splitlines(), 1):
            if promised := re.search(r"print\(.*\)  # (?!e\.g\.)(.*)", line):
                assert self.printed[number].strip() == promised[1], f"{self.page.name}:{number}"

    def shell(self, words):
        match words:
            case ["export", setting]:
                self.variables.update([setting.split("=", 1)])
            case ["cp", "-r", source, target]:
                shutil.copytree(source, target)
            case ["cd", folder]:
                os.chdir(folder)
            case ["vllm", "serve", *options]:
                # make test-servers runs the guard against vLLM itself.
                self.fake(f"http://127.0.0.1:{options[options.index('--port') + 1]}")
            case [program, *_] if program in SKIPPED:
                pass
            case _:
                self.glibguard(words)

    def glibguard(self, words):
        assert "glibguard" in words, f"Nothing runs {words[0]}. Add it to SKIPPED, with the reason."
        name, arguments, options = parse(words)
        if any(text in shlex.join([self.page.name, *words]) for text in ONLY_PARSED):
            return
        if name == "serve":
            self.serve(arguments, options["port"])
        else:
            assert not CLI.main([name, *arguments], standalone_mode=False)

    def serve(self, arguments, port):
        def run():
            try:
                CLI.main(["serve", *arguments, "--port", "0"], standalone_mode=False)
            except BaseException as error:
                self.servers.put(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        if isinstance(started := self.servers.get(timeout=300), BaseException):
            raise started
        server, self.addresses[f"http://127.0.0.1:{port}"] = started
        self.stack.callback(thread.join)
        self.stack.callback(setattr, server, "should_exit", True)


@pytest.fixture(scope="module")
def vision_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vision")
    for part in tiny_vision("idefics3"):
        part.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def small_models(vision_folder):
    """Whatever model is asked for, a small one loads, once for each set of options, and writes a few tokens."""
    load, check = LocalBackend.from_pretrained, Decoding.__post_init__
    load_text = cache(lambda **options: load(SMOL, **options))

    def load_small(name, **options):
        if name == vision_folder:
            return load(name, **options)
        return load_text(**{key: value for key, value in options.items() if value is not None})

    def shorten(decoding):
        check(decoding)
        # OpenAI's client raises on JSON that was cut short.
        if "response_format" not in decoding.extra:
            object.__setattr__(decoding, "max_new_tokens", min(decoding.max_new_tokens, MOST_TOKENS))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalBackend, "from_pretrained", load_small)
        patch.setattr(Decoding, "__post_init__", shorten)
        patch.setattr(recording, "_SAMPLES", EVAL_SAMPLES)
        yield {SMOL_VLM: vision_folder, r"HuggingFaceTB/SmolLM[\w.-]+": SMOL}


@pytest.fixture
def servers(monkeypatch, caplog):
    """Gets each server that `glibguard serve` starts, with its address."""
    caplog.set_level(logging.INFO, "glibguard.server")
    started, build = queue.Queue(), listening.server_for

    def announcing(*args, **options):
        server = build(*args, **options)
        run = server.run

        def announce(sockets):
            started.put((server, f"http://127.0.0.1:{sockets[0].getsockname()[1]}"))
            run(sockets)

        server.run = announce
        return server

    monkeypatch.setattr(listening, "server_for", announcing)
    return started


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A working folder with what the pages read, and none of a developer's own settings."""
    from llama_index.core import Settings

    for folder in ("examples", "docs/images"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", StringIO("What is the capital of France?\n"))
    for name in [name for name in os.environ if name.startswith(("GLIBGUARD_", "LANGSMITH_", "LANGCHAIN_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    for name in vars(Settings):
        monkeypatch.setattr(Settings, name, None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_parses(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for fence in fences(page):
        if fence.info == "python":
            imports = [node for node in ast.parse(fence.content).body if isinstance(node, ast.ImportFrom)]
            for node in (node for node in imports if node.module.startswith("glibguard")):
                assert all(hasattr(import_module(node.module), alias.name) for alias in node.names), node.module
        elif fence.info == "toml":
            write_file(fence.content)
        elif fence.info in ("bash", "sh"):
            for words in (words for words in shell_lines(fence.content) if "glibguard" in words):
                parse(words)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, small_models, servers, clone):
    with ExitStack() as stack:
        reader = Reader(page, small_models, stack, servers)
        for fence in fences(page):
            reader.follow(fence)


def test_a_wrong_output_option_or_address_is_noticed():
    reader = Reader(ROOT / "README.md", {}, None, None)
    with pytest.raises(AssertionError, match=r"README\.md:4"):
        reader.python("print(1 + 1)  # 3", 3)
    with pytest.raises(Exception, match="No such option"):
        reader.shell(["glibguard", "serve", "--colour"])
    with pytest.raises(KeyError):
        reader.addressed("http://127.0.0.1:8001/v1")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/(\w+\.md)", (ROOT / "README.md").read_text().partition("## Documentation")[2])
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_the_contributors_map_has_every_room_and_names_only_files_that_exist():
    named = set(re.findall(r"`([\w/]+(?:/|\.py|\.json|\.toml|\.md))`", (ROOT / "CONTRIBUTING.md").read_text()))
    assert [path for path in named if not ((ROOT / path).exists() or (ROOT / "glibguard" / path).exists())] == []
    rooms = {path.parent.name for path in ROOT.glob("glibguard/*/__init__.py")}
    assert rooms <= {path.partition("/")[0] for path in named}
