"""The guard must find the question and just the passages in the prompts that frameworks write."""

import pytest
from llama_index.core.chat_engine import condense_plus_context, context
from llama_index.core.prompts import chat_prompts, default_prompts

from glibguard.turn.conversation import read_turn
from glibguard.turn.messages import as_messages

QUESTION = "Who wrote Middlemarch?"
PASSAGES = {
    "plain": "George Eliot wrote Middlemarch.",
    "several": "file_path: a.txt\n\nGeorge Eliot wrote Middlemarch.\n\nfile_path: b.txt\n\nIt is set in the Midlands.",
    "markdown": "Novels\n------\nEliot wrote Middlemarch.\n\nPoems\n------\nKeats wrote Lamia.",
    "questions": "Shop help.\nQuestion: Do you ship abroad?\nAnswer: Yes, to France.",
    "none": "",
}
EARLIER = "Charles Dickens.\n\nHe wrote it in 1850.\nOriginal Answer: Charles Dickens."

# A user's message, or a system prompt and a user's message.
PROMPTS = {
    **{
        name: [getattr(default_prompts, name).template]
        for name in ("DEFAULT_TEXT_QA_PROMPT", "DEFAULT_REFINE_PROMPT", "DEFAULT_TREE_SUMMARIZE_PROMPT")
    },
    **{
        name: [message.content for message in getattr(chat_prompts, name).message_templates]
        for name in ("CHAT_TEXT_QA_PROMPT", "CHAT_REFINE_PROMPT", "CHAT_TREE_SUMMARIZE_PROMPT")
    },
    "context engine": [context.DEFAULT_CONTEXT_TEMPLATE, "{query_str}"],
    "context engine, refining": [context.DEFAULT_REFINE_TEMPLATE, "{query_str}"],
    "condensing engine": [condense_plus_context.DEFAULT_CONTEXT_PROMPT_TEMPLATE, "{query_str}"],
    "condensing engine, refining": [condense_plus_context.DEFAULT_CONTEXT_REFINE_PROMPT_TEMPLATE, "{query_str}"],
    "question last": ["Answer the question based only on the following context:\n{context}\n\nQuestion: {query_str}"],
    "question first": [
        "Use the following pieces of retrieved context to answer the question. Keep it short.\n"
        "Question: {query_str} \nContext: {context} \nAnswer:"
    ],
    "helpful answer": [
        "Use the following pieces of context to answer the question at the end. If you don't know the answer, just say "
        "that you don't know, don't try to make up an answer.\n\n{context}\n\nQuestion: {query_str}\nHelpful Answer:"
    ],
    "system, set apart": [
        "You are an assistant for question-answering tasks. Use the retrieved context to answer the question. If you "
        "don't know the answer, say that you don't know. Use three sentences at most.\n\n{context}",
        "{query_str}",
    ],
    "system, tags": ["Answer based solely on the context below:\n\n<context>\n{context}\n</context>", "{query_str}"],
    "system, named tags": ["Use what is in <context></context>.\n<context>{context}</context>", "{query_str}"],
    "system, label": ["Be brief. Use this context: {context}", "{query_str}"],
    "system, heading": ["Be brief.\n\n## Documents\n{context}", "{query_str}"],
}


def turn_of(*contents):
    roles = ["system", "user"][-len(contents) :]
    return read_turn(as_messages([{"role": r, "content": c} for r, c in zip(roles, contents, strict=True)]))


@pytest.mark.parametrize("kind", PASSAGES)
@pytest.mark.parametrize("name", PROMPTS)
def test_the_question_and_passages_are_found(name, kind):
    passage = PASSAGES[kind]
    slots = dict.fromkeys(("context", "context_str", "context_msg"), passage)
    turn = turn_of(*(part.format(query_str=QUESTION, existing_answer=EARLIER, **slots) for part in PROMPTS[name]))
    assert (turn.question, turn.context) == (QUESTION, (passage,) if passage else ())


@pytest.mark.parametrize(
    "system",
    [
        chat_prompts.TEXT_QA_SYSTEM_PROMPT.content,
        "Cite your sources.\nBe brief.",
        "You support an open source project.\n\nBe brief.",
        "Mind the context of the conversation. Rules: be brief.",
    ],
)
def test_instructions_are_not_passages(system):
    assert turn_of(system, QUESTION).context is None


def test_a_users_own_passage_is_kept_whole():
    passage = f"These documents came to light in 1950.\n{'Eliot wrote Middlemarch. ' * 6}\nSources:\nHer letters."
    assert turn_of(f"{passage}\n\n{QUESTION}").context == (passage,)
