import base64

import pytest
from langchain_core.messages import HumanMessage
from langchain_glibguard import ChatGlibGuard
from llama_index.core.base.llms.types import ChatMessage, ImageBlock, TextBlock
from llama_index_glibguard import GlibGuardLLM
from scripted import scripted_guard, written
from vision_models import data_url, png, random_image

from glibguard import InputError
from glibguard.turn.images import ImageFile
from glibguard.turn.messages import parts_of

DATA, URL = png(random_image()), data_url(random_image())
EXPECTED = [ImageFile.of(DATA), "How many?"]


def shown(guard):
    return [parts_of(batch[0].messages[-1]) for batch in guard.backend.batches]


def test_langchains_image_blocks_reach_the_model(tmp_path):
    guard = scripted_guard("Four.")

    def ask(block):
        return ChatGlibGuard(guard=guard).invoke([HumanMessage([block, {"type": "text", "text": "How many?"}])])

    encoded = base64.b64encode(DATA).decode()
    ask({"type": "image", "base64": encoded, "mime_type": "image/png"})
    ask({"type": "image", "source_type": "base64", "data": encoded, "mime_type": "image/png"})
    ask({"type": "image_url", "image_url": {"url": URL}})
    ask({"type": "image", "url": URL})
    assert shown(guard) == [EXPECTED] * 4
    (path := tmp_path / "own.png").write_bytes(DATA)
    for url in ("http://127.0.0.1/a.png", str(path)):
        with pytest.raises(InputError, match="fetches no URL"):
            ask({"type": "image", "url": url})


def test_llamaindexs_image_blocks_reach_the_model(tmp_path):
    guard = scripted_guard(written("Four.", 9.0))
    (path := tmp_path / "own.png").write_bytes(DATA)

    def ask(**source):
        return GlibGuardLLM(guard=guard).chat([ChatMessage(blocks=[ImageBlock(**source), TextBlock(text="How many?")])])

    replies = [ask(**source).message.content for source in ({"image": DATA}, {"path": path}, {"url": URL})]
    assert (shown(guard), replies) == ([EXPECTED] * 3, [guard.policy.abstention_message] * 3)
    with pytest.raises(InputError, match="fetches no URL"):
        ask(url="http://127.0.0.1/a.png")
