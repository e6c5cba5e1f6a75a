"""What vendors' APIs need, on fakes that follow their sources and their users' reports."""

import base64
import io
import json
from email.utils import formatdate
from itertools import count
from time import time

import pytest
from backends.remote.fake_server import QUESTION, Raw, choice, chunk, completion, entries, entry, error
from backends.remote.upstreams import CALL, SIGNATURE, TOOLS, Gemini, Model, Ollama, as_openai_reasoner
from PIL import Image
from vision_models import png, random_image

from glibguard import BackendError, ContextLengthError, GhostGuard, InputError, RateLimitError
from glibguard.turn.request import Request
from glibguard.turn.sampling import SampleRequest

ASKED = {"role": "user", "content": QUESTION}
UNSAMPLED = GhostGuard(abstain_above=None, max_samples=0)
NO_TOOLS = (
    "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)


def tool_loop(call_id, result="Paris.", **said):
    called = {"role": "assistant", "content": "", "tool_calls": [{**CALL, "id": call_id}], **said}
    return [ASKED, called, {"role": "tool", "tool_call_id": call_id, "content": result}]


def test_a_calls_id_takes_the_fields_that_we_do_not_know_back_to_the_server(server):
    Gemini(server, reasoning_details=[{"type": "reasoning.encrypted", "data": "e30"}], audio=None)
    guard = server.guard()
    call_id = guard.ask(QUESTION, tools=TOOLS).call_id(0)
    assert guard.backend.draft(Request.build(tool_loop(call_id), tools=TOOLS)).text == "Paris."
    _, called, result = server.asked[-1]["messages"]
    assert called == {
        "role": "assistant",
        "content": "",
        "tool_calls": [CALL | SIGNATURE],
        "reasoning_details": [{"type": "reasoning.encrypted", "data": "e30"}],
    }
    assert (result["tool_call_id"], server.asked[-1]["tools"]) == (CALL["id"], TOOLS)
    with pytest.raises(InputError, match="mentioning thought_signature"):
        guard.ask(tool_loop("mine"), tools=TOOLS)
    with pytest.raises(InputError, match="message 2 is damaged"):
        guard.ask(tool_loop(call_id[:-9]), tools=TOOLS)


@pytest.mark.parametrize("option", [{"temperature": 0}, {"top_p": 0.5}, {"seed": 3}])
def test_an_option_that_the_server_does_not_take_is_refused_by_name(server, option):
    server.refuse = lambda body: {"temperature", "top_p", "seed"} & body.keys() and error(400)
    with pytest.raises(InputError, match=f"does not take {next(iter(option))} "):
        server.draft(**option)
    assert server.draft(temperature=1, top_p=1).text == "Paris."


def test_a_draft_is_known_to_be_a_sample_where_temperature_is_refused(server):
    assert not server.draft().sampled
    server.refuse = lambda body: "temperature" in body and error(400)
    assert server.draft().sampled


@pytest.mark.parametrize("option", [{"logit_bias": {"7": 1}}, {"tool_choice": "required"}])
def test_an_option_that_ollama_would_ignore_is_refused_by_name(server, option):
    Ollama(server)
    with pytest.raises(InputError, match=f"no option {next(iter(option))}"):
        server.draft(**option)


def test_tools_turn_off_reasoning_on_a_model_that_cannot_have_both(server):
    reasoner = as_openai_reasoner(Model(thought=20, reasoning="hidden").serve(server))

    def refuse(body):
        clash = "tools" in body and body.get("reasoning_effort") != "none"
        return reasoner(body) if not clash else error(400, NO_TOOLS, param="reasoning_effort")

    server.refuse = refuse
    guard = server.guard(policy=GhostGuard.exhaustive(2))
    assert guard.ask(QUESTION, tools=TOOLS).signals == ("logprob",)
    assert [body["reasoning_effort"] for body in server.asked] == ["none"] * 3
    assert guard.ask(QUESTION).text == "Paris." and "reasoning_effort" not in server.asked[-1]
    with pytest.raises(InputError, match=r"reasoning_effort to 'none', or put LiteLLM"):
        guard.ask(QUESTION, tools=TOOLS, reasoning_effort="high")


def test_a_model_with_only_the_responses_api_is_given_a_route(server):
    server.refuse = lambda body: error(404, "This model is only supported in v1/responses.")
    with pytest.raises(BackendError, match=r"only the Responses API.*openai/responses/MODEL"):
        server.draft()


def test_a_turn_goes_on_where_tools_rule_out_log_probabilities(server):
    Ollama(server)
    guard = server.guard()
    verdicts = [guard.ask(QUESTION, tools=tools) for tools in (TOOLS, None)]
    assert [(each.text, each.signals) for each in verdicts] == [("Paris.", ()), ("Paris.", ("logprob",))]


@pytest.mark.parametrize("second", [-0.01, -1.0])
def test_a_stream_that_repeats_its_first_tokens_candidates_has_no_signals(server, second):
    first = entry("Paris", -0.4, [-1.2])
    tokens = [first, entry(".", second) | {"top_logprobs": first["top_logprobs"]}]
    server.answer = lambda body: (
        Raw([chunk(tokens, "stop", content="Paris.")]) if body.get("stream") else completion(choice("Paris."))
    )
    *events, last = server.guard().stream(QUESTION)
    assert ("".join(event.text for event in events), last.verdict.signals) == ("Paris.", ())


@pytest.mark.parametrize("filtered", [error(400, code="content_filter"), completion({"finish_reason": "SAFETY"})])
def test_one_filtered_sample_leaves_the_others(server, filtered):
    server.other = completion(choice("one"))
    server.answer = lambda body: completion(choice("Paris.")) if body["seed"] % 4 else filtered
    samples = server.backend().sampler(Request.build(QUESTION)).sample(SampleRequest(0, 4, 8))
    assert sorted(sample.finish_reason for sample in samples) == ["content_filter", "stop", "stop", "stop"]


def test_content_may_be_a_list_of_parts(server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    parts = [thought, {"type": "text", "text": "Par"}, {"type": "reference"}, {"type": "text", "text": "is."}]
    server.answer = completion(choice(parts, entries("Paris.")))
    assert server.draft().text == "<think>Hm.</think>Paris."


@pytest.mark.parametrize("said", [{"content": "<think>Hm.</think>"}, {"reasoning_content": "Hm."}])
def test_reasoning_goes_back_in_the_servers_own_field_and_only_with_calls(server, said):
    Model(thought=2).serve(server)
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "<think>So.</think>\n\nHello."}]
    server.backend().draft(Request.build([*earlier, *tool_loop("7", **said)]))
    _, greeted, _, called, _ = server.asked[-1]["messages"]
    assert greeted == {"role": "assistant", "content": "Hello."}
    assert (called["content"], called["reasoning"], "reasoning_content" in called) == ("", "Hm.", False)


@pytest.mark.parametrize(
    "headers", [{"retry-after-ms": "40000"}, {"retry-after": "40"}, {"retry-after": "date"}], ids=str
)
def test_a_long_wait_is_handed_to_the_caller(server, headers):
    headers = {name: formatdate(time() + 40, usegmt=True) if v == "date" else v for name, v in headers.items()}
    server.answer = Raw([b"{}"], 429, headers)
    with pytest.raises(RateLimitError) as caught:
        server.draft()
    assert (caught.value.retry_after, len(server.asked)) == (pytest.approx(40, abs=20), 1)


@pytest.mark.parametrize(
    "said",
    [
        "prompt is too long: 210000 tokens > 200000 maximum",
        "input length and `max_tokens` exceed context limit",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "Input is too long for requested model.",
        "litellm.ContextWindowExceededError",
        "Please reduce the length of the messages or completion.",
    ],
)
def test_a_long_prompt_is_known_in_every_vendors_words(server, said):
    server.answer = Raw([json.dumps([{"error": {"code": 400, "message": said}}]).encode()], 400)
    with pytest.raises(ContextLengthError):
        server.draft()


def test_a_key_function_is_called_for_each_request_and_its_failure_shows_no_secret(server):
    numbers = count()
    server.backend(api_key=lambda: f"t{next(numbers)}").draft(Request.build(QUESTION))
    assert [headers["authorization"] for headers in server.headers] == [f"Bearer t{n}" for n in range(next(numbers))]
    with pytest.raises(BackendError, match="function failed with KeyError") as caught:
        server.backend(api_key=lambda: {}["s3cret"], max_retries=0).draft(Request.build(QUESTION))
    assert "s3cret" not in str(caught.value)


def sent_for(server, messages):
    bodies, backend = [], server.backend()
    assert backend.identity
    server.refuse = bodies.append
    backend.draft(Request.build(messages))
    return bodies[-1]["messages"]


@pytest.mark.parametrize(
    ("kind", "orientation", "sent"), [("JPEG", 6, "JPEG"), ("PNG", 6, "PNG"), ("WEBP", 1, "JPEG"), ("GIF", 1, "PNG")]
)
def test_an_image_goes_upright_and_as_png_or_jpeg(server, kind, orientation, sent):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", (8, 4), "red").save(file := io.BytesIO(), kind, exif=exif)
    part = {"type": "image", "image": file.getvalue(), "detail": "low"}
    (got,) = sent_for(server, [{"role": "user", "content": [part]}])[0]["content"]
    header, _, data = got["image_url"]["url"].partition(",")
    image = Image.open(io.BytesIO(base64.b64decode(data)))
    assert (header, image.format, got["image_url"]["detail"]) == (f"data:image/{sent.lower()};base64", sent, "low")
    assert (image.size, dict(image.getexif())) == ((4, 8) if orientation == 6 else (8, 4), {})


@pytest.mark.parametrize(("owner", "holder"), [("openai", "user"), ("vllm", "tool")])
def test_a_tools_image_follows_the_results_on_a_vendors_api(server, owner, holder):
    server.models = [{"id": "fake", "owned_by": owner}]
    messages = [*tool_loop("7", [{"type": "image", "image": png(random_image())}]), tool_loop("8")[-1]]
    sent = sent_for(server, messages)
    assert [message["role"] for message in sent[:4]] == ["user", "assistant", "tool", "tool"]
    assert [message["role"] for message in sent if "image_url" in str(message)] == [holder]
