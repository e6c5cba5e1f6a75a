"""Passages go in with their ids, and claims come out citing them."""

import pytest
from ferry import ALSO, ASKED, SOUND, cited, trimming


@pytest.mark.parametrize(
    ("context", "ids"),
    [
        ([{"id": "ferry.md", "text": SOUND}, ALSO], [["ferry.md"], [1]]),
        ([{"text": SOUND}, {"id": 7, "text": ALSO}], [[0], [7]]),
        ({"id": "all", "text": f"{SOUND} {ALSO}"}, [["all"], ["all"]]),
    ],
)
def test_both_routes_cite_passages_by_id(serve, context, ids):
    served = serve(trimming(f"{SOUND} {ALSO}"))
    checked = served.http.post("/v1/check", json={"question": ASKED, "answer": f"{SOUND} {ALSO}", "context": context})
    for response in (served.post(ASKED, glibguard={"context": context}), checked):
        assert cited(response.json()["glibguard"]) == ids


def test_a_bad_passage_is_named(serve):
    response = serve(trimming()).post(glibguard={"context": [SOUND, {"id": "a", "content": ALSO}]})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "glibguard.context.1.text")
