"""Chat completions on Ollama's own route. Its OpenAI route ignores `top_k`, and shortens a long prompt in silence."""

import json
from collections.abc import Mapping
from typing import Any

from glibguard.backends.remote.dialect import Body, thinking_switch
from glibguard.backends.remote.errors import RefusedError
from glibguard.errors import InputError

ROUTE = "api/chat"
FINGERPRINT = "fp_ollama"

_FIELDS = ("model", "tools", "logprobs", "top_logprobs", "keep_alive")
_OPTIONS = (
    *("temperature", "top_p", "top_k", "min_p", "typical_p", "seed", "stop"),
    *("repeat_penalty", "presence_penalty", "frequency_penalty"),
)
#: Fields that take another form there.
_TRANSLATED = (
    *("messages", "max_tokens", "stream", "stream_options", "response_format"),
    *("reasoning", "reasoning_effort", "chat_template_kwargs"),
)
_THINK = {"none": False, "minimal": "low", "xhigh": "high"}


def request(body: Body) -> Body:
    """The same request in Ollama's format, to be refused if it does not fit."""
    # Ollama ignores what it does not know.
    lost = [name for name in body if name not in (*_FIELDS, *_OPTIONS, *_TRANSLATED)]
    lost += [name for name in body.get("chat_template_kwargs", ()) if name not in ("enable_thinking", "thinking")]
    if name := next((name for name in lost if (name, body.get(name)) != ("tool_choice", "auto")), None):
        raise RefusedError(f"Ollama has no option {name}. Remove it.")
    try:
        return _request(body)
    except TypeError, ValueError, LookupError, AttributeError:
        raise InputError(
            "The messages, response_format or reasoning cannot be sent to Ollama. Give them in OpenAI's format, "
            "with tool arguments as JSON and images as data URLs."
        ) from None


def completion(reply: Mapping[str, Any]) -> Mapping[str, Any]:
    """Ollama's reply, or a line of its stream, in OpenAI's format."""
    message = dict(reply["message"])
    message["reasoning"] = message.pop("thinking", None)
    finish = reply.get("done_reason")
    choice = {
        "message": message,
        "logprobs": {"content": reply.get("logprobs")},
        "finish_reason": "tool_calls" if finish == "stop" and message.get("tool_calls") else finish,
    }
    usage = {"prompt_tokens": reply.get("prompt_eval_count"), "completion_tokens": reply.get("eval_count")}
    return {"choices": [choice], "usage": usage}


def _request(body: Body) -> Body:
    options = {name: body[name] for name in _OPTIONS if name in body}
    if "max_tokens" in body:
        options["num_predict"] = body["max_tokens"]
    effort = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")
    think = _THINK.get(effort, effort) if effort else thinking_switch(body.get("chat_template_kwargs", {}))
    form = body.get("response_format", {})
    schema = form["json_schema"]["schema"] if form.get("type") == "json_schema" else None
    given = {"think": think, "format": "json" if form.get("type") == "json_object" else schema}
    names = {call["id"]: call["function"]["name"] for each in body["messages"] for call in each.get("tool_calls") or ()}
    return {
        **{name: body[name] for name in _FIELDS if name in body},
        **{name: value for name, value in given.items() if value is not None},
        "messages": [_message(message, names) for message in body["messages"]],
        "options": options,
        "stream": body.get("stream", False),
        "truncate": False,
    }


def _message(message: Mapping[str, Any], tool_names: Mapping[str, str]) -> Mapping[str, Any]:
    content = message.get("content") or ""
    parts: Any = [{"type": "text", "text": content}] if isinstance(content, str) else content
    calls = [
        {"id": call["id"], "function": {**call["function"], "arguments": json.loads(call["function"]["arguments"])}}
        for call in message.get("tool_calls") or ()
    ]
    given = {
        "images": [part["image_url"]["url"].split(";base64,")[1] for part in parts if part["type"] != "text"],
        "thinking": message.get("reasoning") or message.get("reasoning_content"),
        "tool_calls": calls,
        "tool_call_id": message.get("tool_call_id"),
        "tool_name": message["role"] == "tool"
        and (message.get("name") or tool_names.get(message.get("tool_call_id", ""))),
    }
    text = "\n".join(part["text"] for part in parts if part["type"] == "text")
    return {"role": message["role"], "content": text, **{name: value for name, value in given.items() if value}}
