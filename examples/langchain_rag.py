"""A LangChain RAG chain whose answers are checked against the retrieved passages."""

from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_glibguard import ChatGlibGuard
from sentence_transformers import SentenceTransformer

from glibguard import GuardedGenerator

NOTES = [
    "The Harbour Library opened in 1931.",
    "The reading room closes at six on weekdays.",
    "Members may borrow twelve books at a time.",
]
QUESTIONS = ["In which year did the Harbour Library open?", "Who designed the Harbour Library?"]
PROMPT = "Answer the question based only on the following context:\n{context}\n\nQuestion: {question}"


class LocalEmbeddings(Embeddings):
    def __init__(self) -> None:
        self.model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self.model.encode(texts).tolist()

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]


def main(guard: GuardedGenerator) -> list[AIMessage]:
    retriever = InMemoryVectorStore.from_texts(NOTES, LocalEmbeddings()).as_retriever(search_kwargs={"k": 2})
    passages = retriever | (lambda found: "\n\n".join(document.page_content for document in found))
    chain = (
        {"context": passages, "question": RunnablePassthrough()}
        | ChatPromptTemplate.from_template(PROMPT)
        | ChatGlibGuard(guard=guard, max_tokens=24, model_kwargs={"seed": 0})
    )
    replies = chain.batch(QUESTIONS)
    for question, reply in zip(QUESTIONS, replies, strict=True):
        verdict = reply.response_metadata["glibguard"]
        print(f"{question}\n  {reply.text}\n  [{verdict['action']}] {verdict['reason']}")
    return replies


if __name__ == "__main__":
    main(GuardedGenerator.from_pretrained())
