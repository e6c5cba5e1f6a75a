import importlib
import sys

import pytest


@pytest.mark.parametrize(
    ("package", "framework", "extra"),
    [("langchain_glibguard", "langchain_core", "langchain"), ("llama_index_glibguard", "llama_index", "llamaindex")],
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, package, framework, extra):
    monkeypatch.setitem(sys.modules, framework, None)
    monkeypatch.delitem(sys.modules, package, raising=False)
    with pytest.raises(ImportError, match=rf"pip install 'glibguard\[{extra}\]'"):
        importlib.import_module(package)
