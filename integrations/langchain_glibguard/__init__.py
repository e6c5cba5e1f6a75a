"""glibguard as a LangChain chat model."""

from importlib.util import find_spec

if find_spec("langchain_core") is None:
    raise ImportError("langchain_glibguard needs LangChain. Install it with: pip install 'glibguard[langchain]'")

from langchain_glibguard.chat_model import ChatGlibGuard
from langchain_glibguard.replies import AbstentionError

__all__ = ["AbstentionError", "ChatGlibGuard"]
