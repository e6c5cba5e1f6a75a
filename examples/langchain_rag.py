"""A LangChain RAG chain whose answers are checked against the retrieved documents, and cite them."""

from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_glibguard import ChatGlibGuard
from sentence_transformers import SentenceTransformer

from glibguard import GuardedGenerator

NOTES = {
    "history": "The Harbour Library opened in 1931.",
    "hours": "The reading room closes at six on weekdays.",
    "loans": "Members may borrow twelve books at a time.",
}
QUESTIONS = ["In which year did the Harbour Library open?", "Who designed the Harbour Library?"]


class LocalEmbeddings(Embeddings):
    def __init__(self) -> None:
        self.model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self.model.encode(texts).tolist()

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]


def main(guard: GuardedGenerator) -> list[AIMessage]:
    store = InMemoryVectorStore.from_texts(list(NOTES.values()), LocalEmbeddings(), ids=list(NOTES))
    retriever = store.as_retriever(search_kwargs={"k": 2})
    model = ChatGlibGuard(guard=guard, max_tokens=24, model_kwargs={"seed": 0})
    chain = RunnableLambda(lambda question: model.invoke(question, context=retriever.invoke(question)))
    replies = chain.batch(QUESTIONS)
    for question, reply in zip(QUESTIONS, replies, strict=True):
        verdict = reply.response_metadata["glibguard"]
        print(f"{question}\n  {reply.text}\n  [{verdict['action']}] {verdict['reason']}")
        for claim in verdict["claims"]:
            for cited in claim["evidence"]:
                print(f"  {claim['basis']} by {cited['passage']}: {cited['text']}")
    return replies


if __name__ == "__main__":
    main(GuardedGenerator.from_pretrained())
