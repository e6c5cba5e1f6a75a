"""A real model calls a tool, is given its result, and answers. It prints each step, and fails if the loop does not end.

python benchmarks/tool_loop.py --reasoning-effort none
"""

import argparse
import json

from glibguard import GuardedGenerator

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "The weather in a city now.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}
MOST_STEPS = 3

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--reasoning-effort", nargs="+", default=["none", "low"])
    given = parser.parse_args()
    guard = GuardedGenerator.from_pretrained(given.model)
    for effort in given.reasoning_effort:
        messages = [{"role": "user", "content": "How warm is it in Lisbon right now?"}]
        for step in range(MOST_STEPS):
            options = {"reasoning_effort": effort, "max_reasoning_tokens": 96, "max_new_tokens": 48}
            verdict = guard.ask(messages, tools=[WEATHER], **options)
            print(effort, verdict.action, verdict.cause, verdict.risk, repr(verdict.text), flush=True)
            if not verdict.tool_calls:
                break
            call = verdict.tool_calls[0]
            function = {"name": call.name, "arguments": call.arguments}
            result = json.dumps({"city": "Lisbon", "temperature_celsius": 17, "sky": "cloudy"})
            messages += [
                {"role": "assistant", "tool_calls": [{"id": f"call{step}", "type": "function", "function": function}]},
                {"role": "tool", "tool_call_id": f"call{step}", "content": result},
            ]
        else:
            raise SystemExit(f"The model was still calling tools after {MOST_STEPS} steps.")
