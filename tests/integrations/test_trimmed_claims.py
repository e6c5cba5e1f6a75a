"""Citations and trimmed replies in both frameworks. The `canary` fixture also searches the log and the terminal."""

import pytest
from ferry import ALSO, ASKED, CANARY, PASSAGES, SOUND, TRIMMED, WRONG, cited, trimming
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_glibguard import ChatGlibGuard
from llama_index.core import SummaryIndex
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler
from llama_index.core.llms import ChatMessage
from llama_index.core.schema import TextNode
from llama_index_glibguard import GlibGuardLLM, collect_verdicts
from scripted import written

from glibguard import GhostGuard

DOCUMENTS = [Document(passage["text"], id=passage["id"]) for passage in PASSAGES]
NODES = [TextNode(text=passage["text"], id_=passage["id"], metadata={"page": 3}) for passage in PASSAGES]
CITED = [["ferry.md"], [], ["fares.md"]]

pytestmark = pytest.mark.usefixtures("canary", "llama_settings")


@pytest.mark.parametrize("reveal", [False, True])
async def test_langchain_keeps_a_trimmed_claim_from_messages_callbacks_and_the_cache(reveal):
    cache, runs = InMemoryCache(), RunCollectorCallbackHandler()
    model = ChatGlibGuard(guard=trimming(), cache=cache, callbacks=[runs], raise_on_abstain=True, reveal=reveal)
    model = model.bind(context=DOCUMENTS)
    streams = [list(model.stream(ASKED)), [chunk async for chunk in model.astream(ASKED)]]
    messages = [model.invoke(ASKED), await model.ainvoke(ASKED, seed=1), *(sum(s[1:], s[0]) for s in streams)]
    for message in messages:
        verdict = message.response_metadata["glibguard"]
        assert (message.text, verdict["cause"], cited(verdict)) == (TRIMMED, "trimmed", CITED)
        assert message.usage_metadata["output_tokens"] == 0
    events = [event async for event in model.astream_events(ASKED)]
    for seen in (messages, streams, events, vars(cache), [(run.outputs, run.events) for run in runs.traced_runs]):
        assert (CANARY in repr(seen)) == reveal


async def test_langchain_passes_claims_on_as_they_are_released():
    model = ChatGlibGuard(guard=trimming()).bind(context=DOCUMENTS)
    for chunks in (list(model.stream(ASKED)), [chunk async for chunk in model.astream(ASKED)]):
        assert (chunks[0].text.strip(), "".join(chunk.text for chunk in chunks)) == (SOUND, TRIMMED)


def test_langchain_cites_the_documents_behind_a_tools_result():
    call = AIMessage("", tool_calls=[{"name": "search", "args": {}, "id": "1"}])
    for artifact, expected in ((DOCUMENTS, CITED), (None, [["1"], [], ["1"]])):
        result = ToolMessage(f"{SOUND}\n\n{ALSO}", tool_call_id="1", artifact=artifact)
        reply = ChatGlibGuard(guard=trimming()).invoke([HumanMessage(ASKED), call, result])
        assert cited(reply.response_metadata["glibguard"]) == expected


@pytest.mark.parametrize("reveal", [False, True])
async def test_llamaindex_keeps_a_trimmed_claim_from_responses_callbacks_and_collections(reveal):
    debug = LlamaDebugHandler()
    llm = GlibGuardLLM(guard=trimming(), callback_manager=CallbackManager([debug]), reveal=reveal)
    with collect_verdicts() as verdicts:
        results = [
            [llm.complete(ASKED, context=NODES)],
            [await llm.acomplete(ASKED, context=NODES)],
            list(llm.stream_complete(ASKED, context=NODES)),
            [response async for response in await llm.astream_complete(ASKED, context=NODES)],
        ]
    for *_, last in results:
        assert (last.text, cited(last.additional_kwargs["glibguard"])) == (TRIMMED, CITED)
        assert last.raw["usage"]["completion_tokens"] == 0
    assert [(CANARY in repr(seen)) for seen in (results, debug.get_events())] == [reveal] * 2
    views = [(verdict.to_dict(), verdict._repr_html_(), verdict.claims, verdict.segments) for verdict in verdicts]
    assert len(views) == 4
    assert CANARY not in repr([verdicts, views])


async def test_llamaindex_passes_claims_on_as_they_are_released():
    llm, messages = GlibGuardLLM(guard=trimming(), additional_kwargs={"context": NODES}), [ChatMessage(ASKED)]
    for pieces in (list(llm.stream_chat(messages)), [piece async for piece in await llm.astream_chat(messages)]):
        assert pieces[0].delta.strip() == SOUND
        assert "".join(piece.delta for piece in pieces) == pieces[-1].message.content == TRIMMED


def test_an_engines_verdict_cites_its_source_nodes():
    llm, index = GlibGuardLLM(guard=trimming()), SummaryIndex(NODES)
    for ask in (index.as_query_engine(llm=llm).query, index.as_chat_engine(chat_mode="context", llm=llm).chat):
        with collect_verdicts() as verdicts:
            response = ask(ASKED)
        verdict = verdicts.behind(response)
        assert (str(response), cited(verdict.to_dict())) == (TRIMMED, CITED)
        assert [(each.start, each.end, each.text) for each in verdict.claims[2].evidence] == [(0, len(ALSO), ALSO)]
        assert CANARY not in repr(response)


@pytest.mark.parametrize(
    ("first", "second_passage", "second", "final"),
    [
        (f"{SOUND} {WRONG}", ALSO, WRONG, f"{SOUND} [withheld]"),
        (SOUND, ALSO, f"{SOUND} {ALSO}", SOUND),
        (SOUND, f"{ALSO} {SOUND}", f"{SOUND} {WRONG} {ALSO}", TRIMMED),
        (WRONG, SOUND, f"{SOUND} {WRONG}", f"{SOUND} [withheld]"),
    ],
)
def test_refining_keeps_what_passed_and_shows_the_model_no_gap(first, second_passage, second, final):
    drafts = iter([first, second])
    guard = trimming(lambda _: written(next(drafts)), policy=GhostGuard(flag_above=0.2, abstain_above=0.25))
    index = SummaryIndex([TextNode(text=SOUND), TextNode(text=second_passage)])
    with collect_verdicts() as verdicts:
        response = index.as_query_engine(llm=GlibGuardLLM(guard=guard), response_mode="refine").query(ASKED)
    assert str(response) == verdicts.behind(response).text == final
    assert not any(word in repr(guard.backend.batches[1][0].messages) for word in (CANARY, "[withheld]"))


def test_a_trimmed_rewriting_leaves_the_users_question():
    prompt = f"Follow Up Input: {ASKED}\nStandalone question:"
    assert GlibGuardLLM(guard=trimming()).complete(prompt, context=NODES).text == ASKED
