import asyncio
import threading

import pytest
from llama_index.core import Document, PromptTemplate, SummaryIndex, VectorStoreIndex
from llama_index.core.agent.workflow import ReActAgent
from llama_index.core.base.llms.types import ImageBlock
from llama_index.core.base.response.schema import AsyncStreamingResponse, StreamingResponse
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler, TokenCountingHandler
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.llms import ChatMessage
from llama_index_glibguard import GlibGuardLLM, collect_verdicts
from pydantic import ValidationError
from readers import scripted_verifier
from scripted import scripted_guard, written

from glibguard import BackendError, GhostGuard, InputError

QUESTION = "Who wrote Middlemarch?"
MESSAGES = [ChatMessage(role="system", content="Be brief."), ChatMessage(role="user", content=QUESTION)]
ABSTENTION = GhostGuard().abstention_message
ANSWER, USEFUL, USELESS = "George Eliot.", "George Eliot wrote Middlemarch.", "Bees make honey."

pytestmark = pytest.mark.usefixtures("llama_settings")


async def all_eight(llm):
    """The responses of each method."""
    return [
        [llm.chat(MESSAGES)],
        [llm.complete(QUESTION)],
        [await llm.achat(MESSAGES)],
        [await llm.acomplete(QUESTION)],
        list(llm.stream_chat(MESSAGES)),
        list(llm.stream_complete(QUESTION)),
        [response async for response in await llm.astream_chat(MESSAGES)],
        [response async for response in await llm.astream_complete(QUESTION)],
    ]


def text_of(response):
    return response.message.content if hasattr(response, "message") else response.text


def index_of(*texts):
    return VectorStoreIndex.from_documents([Document(text=text) for text in texts])


async def ask(engine, method, question=QUESTION):
    """An engine's final text, whether it is awaited, streamed or neither."""
    response = getattr(engine, method)(question)
    response = await response if method.startswith("a") else response
    if method == "astream_chat" or isinstance(response, AsyncStreamingResponse):
        return "".join([token async for token in response.async_response_gen()])
    if method == "stream_chat" or isinstance(response, StreamingResponse):
        return "".join(response.response_gen)
    return str(response)


@pytest.fixture
def reader(canary, llama_settings):
    """As `Settings.llm`, a model that answers from the useful passage, and otherwise makes something up."""

    def draft(request):
        return written(ANSWER) if USEFUL in (request.turn.context or ()) else written(f"It was {canary} Smith.", 6.0)

    llama_settings.llm = GlibGuardLLM(guard=scripted_guard(draft, verifier=scripted_verifier(doubts={ANSWER: -7.0})))
    return llama_settings.llm.guard.backend


async def test_all_eight_give_the_text_verdict_and_usage(chatty):
    counter = TokenCountingHandler()
    with collect_verdicts() as verdicts:
        results = await all_eight(GlibGuardLLM(guard=chatty, callback_manager=CallbackManager([counter])))
    for responses in results:
        assert text_of(responses[-1]) == responses[-1].additional_kwargs["glibguard"]["text"] == "Hello there, friend."
    for responses in results[4:]:
        assert [response.delta for response in responses] == ["Hello", " there", ",", " friend", ".", ""]
    assert len(verdicts) == 8
    assert (counter.prompt_llm_token_count, counter.completion_llm_token_count) == (8 * 7, 8 * 5)
    assert [message["role"] for message in chatty.backend.batches[0][0].messages] == ["system", "user"]


def test_options_and_metadata(chatty):
    llm = GlibGuardLLM(guard=chatty, max_tokens=9, additional_kwargs={"seed": 3, "live": False})
    llm.complete("Hi", stop=["b"])
    llm.complete("Hi", max_tokens=4)
    first, second = (batch[0].decoding for batch in chatty.backend.batches)
    assert (first.max_new_tokens, first.seed, first.stop, first.extra, second.max_new_tokens) == (9, 3, ("b",), {}, 4)
    assert (llm.metadata.model_name, llm.metadata.num_output, llm.metadata.context_window) == ("scripted", 9, 3900)
    chatty.backend.window = 1000
    assert llm.metadata.context_window == 700
    assert '"max_tokens": 9' in llm.to_json()


def test_bad_input_is_refused(chatty):
    llm = GlibGuardLLM(guard=chatty)
    with pytest.raises(InputError, match="image is damaged"):
        llm.chat([ChatMessage(blocks=[ImageBlock(image=b"AAAA", image_mimetype="image/png")])])
    with pytest.raises(InputError, match="tool calls"):
        llm.chat(MESSAGES, tools=[{"type": "function"}])
    with pytest.raises(ValidationError, match="policy"):
        GlibGuardLLM(guard=chatty, policy=GhostGuard())


@pytest.mark.parametrize("method", ["achat", "acomplete", "astream_chat", "astream_complete"])
async def test_the_loop_runs_while_the_model_does(method):
    loop, turned = asyncio.get_running_loop(), threading.Event()

    def draft(request):
        loop.call_soon_threadsafe(turned.set)
        return written(ANSWER if turned.wait(5) else "Blocked.")

    response = await getattr(GlibGuardLLM(guard=scripted_guard(draft)), method)(
        MESSAGES if "chat" in method else QUESTION
    )
    assert text_of([piece async for piece in response][-1] if "stream" in method else response) == ANSWER


async def test_concurrent_queries_get_their_own_verdicts(llama_settings):
    llama_settings.llm = GlibGuardLLM(guard=scripted_guard(lambda request: written(request.turn.question[-5:-1])))
    engine = index_of(USEFUL).as_query_engine()

    async def query(year):
        with collect_verdicts() as verdicts:
            await engine.aquery(f"What follows {year}?")
        return [verdict.draft for verdict in verdicts]

    with collect_verdicts() as everything:
        assert await asyncio.gather(*map(query, range(1900, 1906))) == [[str(year)] for year in range(1900, 1906)]
    assert len(everything) == 6


@pytest.mark.parametrize("method", ["query", "aquery"])
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("useful_at", [0, 1, 2, None])
async def test_abstentions_do_not_corrupt_a_refined_answer(reader, useful_at, streaming, method):
    texts = [USEFUL if i == useful_at else f"{USELESS} Hive {i}." for i in range(3)]
    in_order = SummaryIndex.from_documents([Document(text=text) for text in texts])
    engine = in_order.as_query_engine(response_mode="refine", streaming=streaming)
    with collect_verdicts() as verdicts:
        text = await ask(engine, method)
    assert text == (ABSTENTION if useful_at is None else ANSWER)
    assert [verdict.action for verdict in verdicts] == ["answer" if i == useful_at else "abstain" for i in range(3)]
    assert verdicts.behind(text).action == ("abstain" if useful_at is None else "answer")
    assert [batch[0].turn.context for batch in reader.batches] == [(text,) for text in texts]
    assert ABSTENTION not in repr([batch[0].messages for batch in reader.batches])


@pytest.mark.parametrize("useful_first", [True, False])
@pytest.mark.parametrize("mode", ["context", "condense_plus_context"])
def test_chat_engines_refine_past_abstentions(reader, canary, llama_settings, mode, useful_first):
    llama_settings.llm.context_window = 1200
    guessed = written(f"It was {canary} Smith.", 6.0)
    reader.draft = lambda request: written(ANSWER) if USEFUL in "".join(request.turn.context) else guessed
    texts = [USEFUL, f"{USELESS} " * 300][:: 1 if useful_first else -1]
    engine = SummaryIndex.from_documents([Document(text=text) for text in texts]).as_chat_engine(chat_mode=mode)
    with collect_verdicts() as verdicts:
        assert str(engine.chat(QUESTION)) == ANSWER
    assert verdicts[-1 if useful_first else 0].action == "abstain"
    assert ABSTENTION not in repr([batch[0].messages for batch in reader.batches])


async def test_a_withheld_step_of_an_agent_runs_no_tool(canary):
    looked_up = []

    def look_up(name: str) -> str:
        """Look a person up."""
        looked_up.append(name)
        return USEFUL

    step = f'Thought: I need a tool.\nAction: look_up\nAction Input: {{"name": "{canary}"}}'
    withholding = scripted_guard(written(step, 6.0))
    assert str(await ReActAgent(tools=[look_up], llm=GlibGuardLLM(guard=withholding)).run(QUESTION)) == ABSTENTION
    assert not looked_up

    steps = iter([step.replace(canary, "Eliot"), f"Thought: I can answer.\nAnswer: {ANSWER}"])
    passing = scripted_guard(lambda _: written(next(steps)), policy=GhostGuard(abstain_above=None, max_samples=0))
    assert str(await ReActAgent(tools=[look_up], llm=GlibGuardLLM(guard=passing)).run(QUESTION)) == ANSWER
    assert looked_up == ["Eliot"]


def test_the_models_own_refusal_is_not_refined():
    llm = GlibGuardLLM(guard=scripted_guard("I don't know.", verifier=scripted_verifier()))
    template = PromptTemplate("So far: {existing_answer}. Go on.")
    llm.predict(template, existing_answer=llm.predict(template, existing_answer=""))
    assert llm.guard.backend.batches[-1][0].turn.message == "So far: . Go on."


def test_a_repeat_beside_other_passages_keeps_its_best_verdict():
    llm = GlibGuardLLM(guard=scripted_guard(ANSWER, [ANSWER], policy=GhostGuard(abstain_above=None)))
    with collect_verdicts() as verdicts:
        for passage in (USELESS, USEFUL, USELESS):
            llm.complete(QUESTION, context=passage)
    assert verdicts.behind(ANSWER) is verdicts[1]
    assert verdicts.behind("Something else.") is None


@pytest.mark.parametrize("method", ["chat", "achat", "stream_chat", "astream_chat"])
@pytest.mark.parametrize("mode", ["context", "condense_plus_context"])
async def test_chat_engines_answer_and_give_verdicts(reader, mode, method):
    engine = index_of(USEFUL).as_chat_engine(chat_mode=mode)
    for _ in range(2):
        with collect_verdicts() as verdicts:
            text = await ask(engine, method)
        assert (text.strip(), verdicts.behind(text).action) == (ANSWER, "answer")


@pytest.mark.parametrize("mode", ["condense_question", "condense_plus_context"])
def test_a_withheld_rewriting_leaves_the_users_question(reader, llama_settings, mode):
    debug = LlamaDebugHandler(print_trace_on_end=False)
    llama_settings.callback_manager = CallbackManager([debug])
    history = [ChatMessage(role="user", content="Hi"), ChatMessage(role="assistant", content="Hello.")]
    with collect_verdicts() as verdicts:
        response = index_of(USEFUL).as_chat_engine(chat_mode=mode).chat(QUESTION, history)
    assert ([verdict.action for verdict in verdicts], str(response)) == (["abstain", "answer"], ANSWER)
    assert debug.get_events("retrieve")[0].payload["query_str"] == QUESTION


@pytest.mark.parametrize("mode", ["compact", "refine", "tree_summarize"])
def test_a_failure_is_not_swallowed(llama_settings, mode):
    llama_settings.llm = GlibGuardLLM(guard=scripted_guard(ValueError("broken")))
    with pytest.raises(BackendError):
        index_of(USEFUL).as_query_engine(response_mode=mode).query(QUESTION)


@pytest.mark.parametrize("reveal", [False, True])
async def test_a_withheld_draft_goes_nowhere_unless_revealed(doubting, canary, llama_settings, monkeypatch, reveal):
    events, debug = [], LlamaDebugHandler()

    class Listener(BaseEventHandler):
        def handle(self, event, **kwargs):
            events.append(event)

    monkeypatch.setattr(get_dispatcher(), "event_handlers", [Listener()])
    llama_settings.callback_manager = CallbackManager([debug])
    llama_settings.llm = GlibGuardLLM(guard=doubting, reveal=reveal)
    results = await all_eight(llama_settings.llm)
    assert {text_of(responses[-1]) for responses in results} == {ABSTENTION}

    index = index_of(USELESS)
    engine = index.as_chat_engine(chat_mode="condense_plus_context")
    with collect_verdicts() as verdicts:
        said = [await ask(engine, method) for method in ("chat", "achat", "stream_chat", "astream_chat")]
        response = index.as_query_engine().query(QUESTION)
    assert {text.strip() for text in [*said, str(response)]} == {ABSTENTION}
    prompts = [batch[0].messages for batch in doubting.backend.batches]
    assert canary not in repr([engine.chat_history, response, verdicts, prompts])
    for seen in (results, events, debug.get_events()):
        assert (canary in repr(seen)) == reveal


def test_real_example(example, guard):
    queried, chatted = example("llamaindex_rag.py")(guard)
    assert "1931" in queried.text
    assert queried.spans[0].support > 0.5
    assert chatted.spans[0].support is not None
