from backends.remote.fake_server import choice, completion
from vision_models import asking, data_url, png, random_image

from glibguard import GhostGuard

SENT = [{"type": "image_url", "image_url": {"url": data_url(random_image())}}, {"type": "text", "text": "How many?"}]


def test_the_draft_and_every_sample_carry_the_image_and_no_answer_is_scored_without_it(server, tmp_path):
    (path := tmp_path / "chart.png").write_bytes(png(random_image()))
    server.models, bodies, probe = [{"id": "fake", "owned_by": "vllm"}], [], server.other

    def reply(body):
        if "How many?" not in str(body):
            return probe(body)
        bodies.append(body)
        return completion(*(choice("Four.") for _ in range(body.get("n", 1))))

    server.other = reply
    guard, chat = server.guard(policy=GhostGuard.exhaustive(2)), asking(path, "How many?")
    for verdict in (guard.ask(chat), guard.check(chat, "Four.")):
        assert (verdict.text, verdict.usage.samples) == ("Four.", 2)
    assert len(bodies) >= 3
    assert all(body["messages"] == [{"role": "user", "content": SENT}] for body in bodies)
    assert "/tokenize" not in server.paths
