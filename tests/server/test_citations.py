"""Passages go in with their ids, and claims come out citing them."""

import pytest
from scripted import Literal, scripted_guard

from glibguard import Verifier

ASKED, SOUND, ALSO = "Tell me about the ferry.", "The ferry sails daily.", "Tickets are sold on board."


@pytest.mark.parametrize(
    ("context", "ids"),
    [
        ([{"id": "ferry.md", "text": SOUND}, ALSO], ["ferry.md", 1]),
        ([{"text": SOUND}, {"id": 7, "text": ALSO}], [0, 7]),
        ({"id": "all", "text": f"{SOUND} {ALSO}"}, ["all", "all"]),
    ],
)
def test_both_routes_cite_passages_by_id(serve, context, ids):
    served = serve(scripted_guard(f"{SOUND} {ALSO}", verifier=Verifier(Literal())))
    checked = served.http.post("/v1/check", json={"question": ASKED, "answer": f"{SOUND} {ALSO}", "context": context})
    for response in (served.post(ASKED, glibguard={"context": context}), checked):
        cited = [claim["evidence"][0] for claim in response.json()["glibguard"]["claims"]]
        assert [(each["passage"], each["text"]) for each in cited] == list(zip(ids, (SOUND, ALSO), strict=True))


def test_a_bad_passage_is_named(serve):
    served = serve(scripted_guard(SOUND))
    response = served.post(glibguard={"context": [SOUND, {"id": "a", "content": ALSO}]})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "glibguard.context.1.text")
