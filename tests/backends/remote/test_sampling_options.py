"""Which of the caller's options reach the samples."""

import pytest
from backends.remote.fake_server import QUESTION

from glibguard import GhostGuard, InputError

RESHAPING = {
    "top_k": 1,
    "min_p": 0.9,
    "typical_p": 0.1,
    "mirostat": 2,
    "presence_penalty": -2,
    "logit_bias": {"7": 100},
    "allowed_token_ids": [7],
    "options": {"temperature": 0},
    "a_sampler_not_yet_invented": 1,
}
SHARED = {
    "response_format": {"type": "json_object"},
    "chat_template_kwargs": {"enable_thinking": False},
    "store": False,
}


def bodies(server, **options):
    server.asked.clear()
    server.guard(policy=GhostGuard.exhaustive(3)).ask(QUESTION, **options)
    draft, *samples = server.asked
    assert samples
    return draft, sorted(samples, key=lambda body: body["seed"])


@pytest.mark.parametrize("nested", [False, True])
def test_samples_are_asked_for_alike_whatever_shapes_the_draft(server, nested):
    options = RESHAPING | {"temperature": 0.1, "top_p": 0.2}
    draft, samples = bodies(server, **({"extra_body": options} if nested else options))
    assert options.items() <= draft.items()
    assert samples == bodies(server)[1]


@pytest.mark.parametrize("options", [SHARED, {"extra_body": SHARED}])
def test_samples_share_the_prompt_and_the_form_of_the_reply(server, options):
    draft, samples = bodies(server, **options)
    assert all(SHARED.items() <= body.items() for body in (draft, *samples))


@pytest.mark.parametrize(("extra_body", "named"), [({"n": 2}, "n is set"), ("top_k=1", "extra_body must")])
def test_a_bad_extra_body_is_named(server, extra_body, named):
    with pytest.raises(InputError, match=named):
        server.draft(extra_body=extra_body)
