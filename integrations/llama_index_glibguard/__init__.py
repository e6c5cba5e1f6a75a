"""glibguard as a LlamaIndex LLM."""

from importlib.util import find_spec

if find_spec("llama_index") is None or find_spec("llama_index.core") is None:
    raise ImportError("llama_index_glibguard needs LlamaIndex. Install it with: pip install 'glibguard[llamaindex]'")

from llama_index_glibguard.llm import GlibGuardLLM
from llama_index_glibguard.verdicts import Verdicts, collect_verdicts

__all__ = ["GlibGuardLLM", "Verdicts", "collect_verdicts"]
