"""A small model answers what it can, and hands each abstention to a larger one."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_glibguard import AbstentionError, ChatGlibGuard

from glibguard import GuardedGenerator

QUESTIONS = ["What is the capital of France?", "Who was the second mayor of Ushuaia?"]


def main(guard: GuardedGenerator, fallback: BaseChatModel | None = None) -> list[AIMessage]:
    """`fallback` is any chat model. Without one, the default model stands in, and is guarded too."""
    if fallback is None:
        fallback = ChatGlibGuard(guard=GuardedGenerator.from_pretrained(), max_tokens=24)
    first = ChatGlibGuard(guard=guard, max_tokens=24, model_kwargs={"seed": 0}, raise_on_abstain=True)
    chain = first.with_fallbacks([fallback], exceptions_to_handle=(AbstentionError,))
    replies = chain.batch(QUESTIONS)
    for question, reply in zip(QUESTIONS, replies, strict=True):
        print(f"{question}\n  {reply.text}\n  [{reply.response_metadata.get('model_name')}]")
    return replies


if __name__ == "__main__":
    main(GuardedGenerator.from_pretrained("HuggingFaceTB/SmolLM2-360M-Instruct"))
