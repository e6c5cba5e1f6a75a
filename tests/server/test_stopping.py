"""A draft that is sure to be withheld is stopped, unless shadow mode is to serve it."""

from scripted import scripted_guard, written

REPLY = "It was Ed Zorblax. He was old. He was tall."


def test_only_shadow_mode_writes_a_lost_draft_to_its_end(serve):
    verdicts = []
    guard = scripted_guard(written(REPLY, 8.0), monitored=True, on_verdict=verdicts.append)
    assert serve(guard).ask().choices[0].message.content == guard.policy.abstention_message
    assert verdicts[-1].draft == "It was Ed Zorblax. He"
    assert serve(guard, shadow=True).ask().choices[0].message.content == REPLY
