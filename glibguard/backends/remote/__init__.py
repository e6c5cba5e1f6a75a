"""Models behind an OpenAI-compatible server, such as vLLM, llama.cpp, Ollama or OpenAI."""

from importlib.util import find_spec

from glibguard.errors import InputError

if find_spec("openai") is None:
    raise InputError("Guarding a server needs the openai package. Install it with: pip install 'glibguard[remote]'")

from glibguard.backends.remote.backend import RemoteBackend

__all__ = ["RemoteBackend"]
