"""A client's images come as data URLs, within limits, and are written nowhere."""

import json

import pytest
from scripted import scripted_guard
from vision_models import data_url, png, random_image

from glibguard.evaluation.files import read_examples
from glibguard.turn.images import ImageFile
from glibguard.turn.messages import parts_of

URL, CHART = data_url(random_image()), ImageFile.of(png(random_image()))


def chat(url):
    return [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "How many?"}]


def test_every_api_takes_a_data_url_and_the_record_keeps_only_its_digest(serve, tmp_path):
    guard, log = scripted_guard("Four."), tmp_path / "turns.jsonl"
    served = serve(guard, record=log)
    assert served.ask(chat(URL)).choices[0].message.content == "Four."
    assert "".join(chunk.choices[0].delta.content or "" for chunk in served.ask(chat(URL), stream=True)) == "Four."
    content = [{"type": "input_image", "image_url": URL, "detail": "auto"}, {"type": "input_text", "text": "How many?"}]
    served.openai.responses.create(model="any", input=[{"role": "user", "content": content}])
    served.http.post("/v1/check", json={"question": [{"role": "user", "content": chat(URL)}], "answer": "Four."})
    assert [parts_of(batch[0].messages[0]) for batch in guard.backend.batches] == [[CHART, "How many?"]] * 4
    assert URL[22:60] not in log.read_text()
    assert [example.pictures for example in read_examples(log)] == [((0, CHART),)] * 3


@pytest.mark.parametrize("route", ["chat/completions", "responses", "check"])
def test_no_path_or_url_is_opened(serve, tmp_path, route):
    (path := tmp_path / "own.png").write_bytes(png(random_image()))
    guard = scripted_guard("Four.")
    served, field = serve(guard), {"responses": "input", "check": "question"}.get(route, "messages")
    parts = [{"type": "image", name: str(path)} for name in ("image", "path", "url", "image_url")]
    parts += [chat(source)[0] for source in (str(path), path.as_uri(), f"{served.url}/health")]
    parts += [{"type": "input_image", "file_id": "file-1"}, CHART.to_part()]
    for part in parts:
        body = {field: [{"role": "user", "content": [part]}], **({"answer": "Four."} if route == "check" else {})}
        reply = served.http.post(f"/v1/{route}", json=body)
        assert (reply.status_code, "data URL" in reply.text) == (400, True)
    assert not guard.backend.batches


def test_images_have_a_limit_of_their_own(serve):
    served = serve(scripted_guard("Four."), max_body_bytes=400, max_picture_bytes=len(png(random_image())) + 2)
    assert served.post(chat(URL)).status_code == 200
    escaped = json.dumps({"messages": [{"role": "user", "content": chat(URL)}]}).replace("/", "\\/")
    headers = {"content-type": "application/json"}
    assert served.http.post("/v1/chat/completions", content=escaped, headers=headers).status_code == 200
    for content, advice in [
        (chat(data_url(random_image(size=(25, 16)))), "Scale them down"),
        ("word " * 100, "Shorten it"),
    ]:
        refused = served.post(content)
        assert (refused.status_code, advice in refused.text) == (413, True)
    damaged = served.post(chat(URL[:22] + "QUJD" * 20))
    assert (damaged.status_code, "QUJD" in damaged.text) == (400, False)


def test_only_an_image_in_a_message_is_let_past_the_limit_on_text(serve):
    served, large = serve(scripted_guard("Four."), max_body_bytes=600), data_url(random_image(size=(300, 200)))
    assert len(large) > 600
    assert served.post(chat(large)).status_code == 200
    tool = {"type": "function", "function": {"name": "look", "parameters": {"default": chat(large)}}}
    assert served.post("How many?", tools=[tool]).status_code == 413
    result = {"type": "function_call_output", "call_id": "1", "output": chat(large)}
    asked = [{"role": "user", "content": "How many?"}, result]
    assert served.http.post("/v1/responses", json={"input": asked}).status_code == 200
    cut = json.dumps({"messages": [{"role": "user", "content": chat(large)}]})[:-2]
    headers = {"content-type": "application/json"}
    assert served.http.post("/v1/chat/completions", content=cut, headers=headers).status_code == 413
