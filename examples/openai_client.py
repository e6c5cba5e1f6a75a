"""Talk to `glibguard serve` with the official client: python examples/openai_client.py [http://127.0.0.1:8000/v1]"""

import os
import sys

from openai import OpenAI

url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000/v1"
client = OpenAI(base_url=url, api_key=os.environ.get("GLIBGUARD_API_KEY", "none"))
model = client.models.list().data[0].id

# An abstention is a normal reply. The verdict says which kind this one is.
question = [{"role": "user", "content": "What is the capital of France?"}]
reply = client.chat.completions.create(model=model, messages=question, max_tokens=24)
print(reply.choices[0].message.content)
print(f"[{reply.glibguard['action']}] {reply.glibguard['reason']}")

# In a stream it comes with the finish reason.
question = [{"role": "user", "content": "Who won the 1931 Tour of Flanders?"}]
for chunk in client.chat.completions.create(model=model, messages=question, max_tokens=24, stream=True):
    print(chunk.choices[0].delta.content or "", end="", flush=True)
    if chunk.choices[0].finish_reason:
        print(f"\n[{chunk.glibguard['action']}] {chunk.glibguard['reason']}")

# Judge text that was written elsewhere.
checked = client.post("/check", body={"question": "What is the capital of France?", "answer": "Lyon."}, cast_to=object)
print(f"Lyon: [{checked['glibguard']['action']}] {checked['glibguard']['reason']}")
