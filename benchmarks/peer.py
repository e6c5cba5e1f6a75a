"""Another library's check, for speed.py, which runs this in that library's own environment.

It reads one JSON question a line, and writes a line with the score when it has finished. Models load only once.
"""

import asyncio
import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

# Of the size of both libraries' default, microsoft/deberta-large-mnli, and with its order of labels.
NLI = "facebook/bart-large-mnli"


def chat_model(model, tokenizer, budget):
    from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
    from transformers import pipeline

    class Chat(ChatHuggingFace):
        # UQLM sets this for its samples, and calls only the asynchronous methods, which a local pipeline lacks.
        temperature: float = 0.0

        async def _agenerate(self, messages, stop=None, run_manager=None, **_):
            sampling = {"do_sample": True, "temperature": self.temperature, "top_k": 0} if self.temperature else {}
            return self._generate(messages, pipeline_kwargs={"max_new_tokens": budget, "do_sample": False, **sampling})

    writer = pipeline("text-generation", model=model, tokenizer=tokenizer, return_full_text=False)
    return Chat(llm=HuggingFacePipeline(pipeline=writer, model_id=model.name_or_path), tokenizer=tokenizer)


def uqlm(model, tokenizer, budget):
    """Semantic entropy at ten samples."""
    from uqlm import SemanticEntropy

    scorer = SemanticEntropy(llm=chat_model(model, tokenizer, budget), nli_model_name=NLI)

    def score(question):
        result = asyncio.run(scorer.generate_and_score([question], num_responses=10, show_progress_bars=False))
        return result.data["discrete_entropy_values"][0]

    return score


def uqlm_long(model, tokenizer, budget):
    """Each sentence against its default of five samples. Splitting into claims would cost another generation."""
    from uqlm import LongTextUQ

    scorer = LongTextUQ(llm=chat_model(model, tokenizer, budget), granularity="sentence", nli_model_name=NLI)

    def score(question):
        return asyncio.run(scorer.generate_and_score([question], show_progress_bars=False)).data["entailment"][0]

    return score


def polygraph(model, tokenizer, budget):
    """Semantic entropy at ten samples."""
    from lm_polygraph import UEManager, WhiteboxModel
    from lm_polygraph.defaults.register_default_stat_calculators import register_default_stat_calculators
    from lm_polygraph.estimators import SemanticEntropy
    from lm_polygraph.utils.builder_enviroment_stat_calculator import BuilderEnvironmentStatCalculator
    from lm_polygraph.utils.dataset import Dataset
    from lm_polygraph.utils.deberta import MultilingualDeberta
    from transformers import AutoModelForSequenceClassification

    class Judge(MultilingualDeberta):
        def setup(self):
            self._deberta_tokenizer = AutoTokenizer.from_pretrained(NLI)
            self._deberta = AutoModelForSequenceClassification.from_pretrained(NLI)
            labels = self._deberta.config.label2id
            labels.update({label.upper(): i for label, i in labels.items()})

    wrapped = WhiteboxModel(model, tokenizer, model.name_or_path, instruct=True)
    # Its one-call helper would load the NLI model again for every question.
    environment = BuilderEnvironmentStatCalculator(wrapped)
    environment.nli_model = Judge(NLI)
    calculators = register_default_stat_calculators("Whitebox", output_attentions=False, output_hidden_states=False)

    def score(question):
        data = Dataset([question], [""], batch_size=1)
        settings = {"ignore_exceptions": False, "verbose": False, "max_new_tokens": budget}
        manager = UEManager(data, wrapped, [SemanticEntropy()], environment, calculators, [], [], [], **settings)
        manager()
        return manager.estimations["sequence", "SemanticEntropy"][0]

    return score


if __name__ == "__main__":
    library, name, tokens = sys.argv[1:]
    replies, sys.stdout = sys.stdout, sys.stderr
    loaded = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), AutoTokenizer.from_pretrained(name)
    check = {"uqlm": uqlm, "uqlm_long": uqlm_long, "polygraph": polygraph}[library](*loaded, int(tokens))
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        print(float(check(json.loads(line))), file=replies, flush=True)
