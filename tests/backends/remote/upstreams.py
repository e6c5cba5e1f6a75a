"""Scripts for `FakeServer` that behave as real servers do, or as their sources and documentation say that they do."""

import json
from dataclasses import dataclass

from backends.remote.fake_server import QUESTION, Raw, choice, completion, entries, entry, error, event

PROBED = "one two three four five six seven eight"
TOOLS = [{"type": "function", "function": {"name": "capital", "strict": True}}]
CALL = {"id": "7", "type": "function", "function": {"name": "capital", "arguments": '{"country": "France"}'}}
SIGNATURE = {"extra_content": {"google": {"thought_signature": "c2ln+/=="}}}


@dataclass
class Model:
    """Writes `draft` at temperature 0 and otherwise one of `samples`, within the limit, whole or as a stream."""

    draft: str = "Paris."
    samples: tuple = ("Paris.",)
    #: The tokens of reasoning before each answer, and whether they are in "logprobs", only "shown", or "hidden".
    thought: int = 0
    reasoning: str = "shown"
    thinks_by_default: bool = True
    value: float = -0.1

    def serve(self, server, owner=None):
        server.answer = server.other = self
        server.models = [{"id": "fake", "owned_by": owner}]
        return self

    def __call__(self, body):
        written = [self._write(body, body.get("seed", 0) + i) for i in range(body.get("n", 1))]
        spent = sum(thought for _, thought, _ in written)
        usage = {"prompt_tokens": 9, "completion_tokens_details": {"reasoning_tokens": spent}}
        if body.get("stream"):
            deltas = [
                (
                    step,
                    {
                        "index": i,
                        "delta": {key: token["token"]},
                        "logprobs": {"content": self._scored(body, key, token)},
                    },
                )
                for i, (tokens, _, _) in enumerate(written)
                for step, (key, token) in enumerate(tokens)
            ]
            deltas += [(len(each[0]), {"index": i, "finish_reason": each[2]}) for i, each in enumerate(written)]
            parts = [event({"choices": [delta]}) for _, delta in sorted(deltas, key=lambda pair: pair[0])]
            return Raw([*parts, event({"choices": [], "usage": usage})])
        return {"choices": [{"index": i, **self._whole(body, *each)} for i, each in enumerate(written)], "usage": usage}

    def _write(self, body, seed):
        if body["messages"][0]["content"] == QUESTION:
            answer = entries(
                self.samples[seed % len(self.samples)] if body.get("temperature") else self.draft, self.value
            )
        else:
            answer = entries(f"word{seed} {PROBED}" if body.get("temperature") == 1 else PROBED)
        limit = body.get("max_tokens") or body["max_completion_tokens"]
        thinks = body.get("chat_template_kwargs", {}).get("enable_thinking", self.thinks_by_default)
        budget = body.get("thinking_token_budget", body.get("thinking_budget_tokens", limit))
        thought = min(self.thought * thinks, budget, limit)
        tokens = [("reasoning", entry("hm "))] * thought * (self.reasoning != "hidden")
        tokens += [("content", token) for token in answer[: limit - thought]]
        return tokens, thought, "stop" if thought + len(answer) < limit else "length"

    def _scored(self, body, key, token):
        return [token] if body.get("logprobs") and (key == "content" or self.reasoning == "logprobs") else []

    def _whole(self, body, tokens, thought, finish):
        said = {part: "".join(t["token"] for key, t in tokens if key == part) for part in ("content", "reasoning")}
        scored = [each for key, token in tokens for each in self._scored(body, key, token)]
        return choice(said["content"], scored, finish, reasoning=said["reasoning"])


def as_openai_reasoner(model, *, reasons_by_default=True):
    """A `refuse` for one of OpenAI's reasoning models."""

    def refuse(body):
        reasons = body.get("reasoning_effort", "medium" if reasons_by_default else "none") != "none"
        model.thinks_by_default = reasons
        unsupported = {"max_tokens", "top_k", "min_p", "n", *["temperature", "top_p", "logprobs"] * reasons}
        if named := sorted(unsupported & body.keys()):
            return error(400, "Unsupported parameter.", param=named[0], code="unsupported_parameter")
        if reasons and body["max_completion_tokens"] <= model.thought:
            return error(400, "Could not finish the message because max_tokens or model output limit was reached.")
        return None

    return refuse


class Gemini:
    """Calls a tool, and then answers only if the call comes back with its signature."""

    def __init__(self, server, **message):
        self._calling = choice(None, None, "tool_calls", tool_calls=[CALL | SIGNATURE | {"index": 0}], **message)
        server.answer = self._reply

    def _reply(self, body):
        calls = [call for message in body["messages"] for call in message.get("tool_calls", ())]
        if not all(SIGNATURE.items() <= call.items() for call in calls):
            return Raw([b'[{"error": {"message": "Function call is missing a thought_signature."}}]'], 400)
        return completion(*[choice("Paris.", None) if calls else self._calling] * body.get("n", 1))


class Ollama:
    """A word is a token, and tools rule out log-probabilities. Its OpenAI route shortens a long prompt."""

    def __init__(self, server, window=40, *, behind_gateway=False):
        self.window, self.bodies = window, []
        self.message = {"content": "Paris."}
        server.answer = server.other = self._compatible
        if not behind_gateway:
            server.routes["/api/chat"] = self._own

    def _compatible(self, body):
        sizes = [len(message["content"].split()) for message in body["messages"]]
        while sum(sizes) > self.window and len(sizes) > 1:
            sizes.pop(0)
        usage = {"prompt_tokens": min(sum(sizes), self.window)}
        return {"system_fingerprint": "fp_ollama", "choices": [choice("Paris.")], "usage": usage}

    def _own(self, body):
        self.bodies.append(body)
        if body.get("tools") and body.get("logprobs"):
            return Raw([b'{"error":"logprobs is not supported with tools + stream"}'], 400)
        size = sum(len(message["content"].split()) for message in body["messages"])
        if size > self.window and body.get("truncate") is False:
            return Raw([b'{"error":"the input length exceeds the context length"}'], 400)
        end = {"done": True, "done_reason": "stop", "prompt_eval_count": min(size, self.window)}
        tokens = entries(self.message["content"]) * bool(body.get("logprobs"))
        if not body.get("stream", True):
            return {"message": self.message, "logprobs": tokens, **end}
        lines = [{"message": {"content": token["token"]}, "logprobs": [token]} for token in tokens]
        parts = [json.dumps(line, ensure_ascii=False).encode() + b"\n" for line in (*lines, {"message": {}, **end})]
        return Raw(parts, headers={"content-type": "application/x-ndjson"})
