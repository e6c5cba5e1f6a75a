import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import httpx
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families
from readers import ScriptedReader

from glibguard.server import create_app
from glibguard.server.listening import reserve, server_for
from glibguard.verifiers.local import LocalReader


@dataclass
class Served:
    url: str
    http: httpx.Client
    openai: openai.OpenAI

    def ask(self, question="Who wrote Middlemarch?", **options):
        options.setdefault("messages", [{"role": "user", "content": question}])
        return self.openai.chat.completions.create(model="any", **options)

    def post(self, question="Who wrote Middlemarch?", **fields):
        return self.http.post(
            "/v1/chat/completions", json={"messages": [{"role": "user", "content": question}], **fields}
        )

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_for(self, value, name, **labels):
        give_up = time.monotonic() + 20
        while (found := self.metric(name, **labels)) != value:
            assert time.monotonic() < give_up, f"{name} stayed at {found}"
            time.sleep(0.01)


@contextmanager
def _serving(guard, warm=False, **settings):
    app = create_app(guard, warm=warm, **settings)
    server = server_for(app, deadline=20)
    with reserve("127.0.0.1", 0, may_expose=False) as reserved:
        reserved.listen()
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([reserved],), daemon=True)
        thread.start()
        # Loading certificates would take longer than most of these tests.
        with httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False) as http:
            transport = openai.DefaultHttpxClient(trust_env=False, verify=False)
            with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, http_client=transport) as client:
                yield Served(url, http, client)
        server.should_exit = True
        thread.join()


@pytest.fixture(autouse=True)
def _scripted_reader(request, monkeypatch):
    """A scripted model's replies get a scripted reading. Only the real model's go to the cross-encoder."""
    if "model" not in request.fixturenames:
        monkeypatch.setattr(LocalReader, "read", staticmethod(ScriptedReader().read))


@pytest.fixture
def serve():
    """Starts a real server on loopback for a guard, until the test ends."""
    with ExitStack() as stack:
        yield lambda guard, **settings: stack.enter_context(_serving(guard, **settings))
