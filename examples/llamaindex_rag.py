"""A LlamaIndex query engine and chat engine over a vector index, with the verdict on each answer."""

from llama_index.core import Document, Settings, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index_glibguard import GlibGuardLLM, collect_verdicts
from sentence_transformers import SentenceTransformer

from glibguard import GuardedGenerator, Verdict

NOTES = ["The Harbour Library opened in 1931.", "Members of the Harbour Library may borrow twelve books at a time."]


class LocalEmbedding(BaseEmbedding):
    """LlamaIndex's default embedding calls OpenAI. This one runs here."""

    model: SentenceTransformer

    def _get_text_embedding(self, text: str) -> list[float]:
        return self.model.encode(text).tolist()

    def _get_query_embedding(self, query: str) -> list[float]:
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return self._get_text_embedding(query)


def main(guard: GuardedGenerator) -> list[Verdict]:
    Settings.llm = GlibGuardLLM(guard=guard, max_tokens=24, additional_kwargs={"seed": 0})
    Settings.embed_model = LocalEmbedding(model=SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2"))
    index = VectorStoreIndex.from_documents([Document(text=note) for note in NOTES])
    final = []
    for ask, question in [
        (index.as_query_engine().query, "In which year did the Harbour Library open?"),
        (index.as_chat_engine(chat_mode="context").chat, "How many books may a member borrow?"),
    ]:
        with collect_verdicts() as verdicts:
            response = ask(question)
        verdict = verdicts.behind(response)
        print(f"{question}\n  {response}\n  [{verdict.action}] {verdict.reason}")
        # `claims` has the withheld ones too, and `segments` only those that were served.
        for claim in (segment.claim for segment in verdict.segments if segment.claim):
            for cited in claim.evidence:
                print(f"  {claim.basis} by node {cited.passage}: {cited.text}")
        final.append(verdict)
    return final


if __name__ == "__main__":
    main(GuardedGenerator.from_pretrained())
