import math

import numpy as np
import pytest
from scripted import scripted_guard, written

from glibguard import InputError
from glibguard.judges import AnswerJudge, EmbeddingJudge, LexicalJudge, LLMJudge, NLIJudge
from glibguard.models.classifier import PairClassifier
from glibguard.runtime.defaults import default_nli

AGREE = [
    ("Who wrote Middlemarch?", "George Eliot", "It was written by George Eliot in 1871."),
    ("How many metres are in a kilometre?", "1,000", "1000"),
    ("How many legs has a spider?", "Eight.", "A spider has 8 legs."),
    ("Who composed it?", "Dvořák", "It was DVORAK."),
    ("Is Pluto a planet?", "No.", "Pluto is not a planet."),
    ("Wie viele Meter hat ein Kilometer?", "Ein Kilometer hat 1.000 Meter.", "Es sind 1000."),
    ("¿Cuál es la capital de Colombia?", "La capital es Bogotá.", "Bogota"),
    ("中国的首都是哪里？", "中国的首都是北京。", "北京"),
]
DIFFER = [
    ("When was Middlemarch published?", "1871", "1872"),
    ("When did the war end?", "It ended on 11 November 1918.", "It ended on 11 November 1919."),
    ("What is the capital of France?", "Paris", "not Paris"),
    ("What is the capital of France?", "The capital of France is Paris.", "The capital of France is Lyon."),
    ("What is the temperature?", "It is -5 degrees.", "It is 5 degrees."),
    ("Who was the second president?", "John Adams", "John Tyler"),
    ("Is Pluto a planet?", "Yes, it is.", "No, it is not."),
    ("Who wrote Middlemarch?", "George Eliot", "..."),
    ("Was ist die Hauptstadt von Bayern?", "Die Hauptstadt ist München.", "Die Hauptstadt ist Nürnberg."),
    ("中国的首都是哪里？", "中国的首都是北京。", "中国的首都是南京。"),
    ("Какая столица России?", "Столица России — Москва.", "Столица России — Казань."),
    ("ما هي عاصمة مصر؟", "عاصمة مصر هي القاهرة", "عاصمة مصر هي الإسكندرية"),
]


def both_ways(judge, question, a, b):
    return judge.support(question, [(a, b), (b, a)])


@pytest.mark.parametrize("judge", [LexicalJudge(), AnswerJudge(default_nli())], ids=["lexical", "default"])
def test_answers_are_compared_in_the_light_of_the_question(judge):
    assert [case for case in AGREE if min(both_ways(judge, *case)) <= 0.5] == []
    assert [case for case in DIFFER if max(both_ways(judge, *case)) >= 0.5] == []


def test_the_default_judge_finds_a_paraphrase_that_words_alone_miss():
    case = ("How did he travel?", "He travelled by car.", "He travelled in an automobile.")
    assert max(both_ways(LexicalJudge(), *case)) == 0
    assert min(both_ways(AnswerJudge(default_nli()), *case)) > 0.5


@pytest.mark.parametrize("judge", [default_nli(), EmbeddingJudge()], ids=["nli", "embedding"])
def test_model_judges(judge):
    question = "Who wrote Middlemarch?"
    assert min(both_ways(judge, question, "George Eliot wrote it.", "It was written by George Eliot.")) > 0.5
    assert max(both_ways(judge, question, "George Eliot wrote it.", "Charles Dickens wrote it.")) < 0.5
    assert [case for case in DIFFER[:3] + DIFFER[-4:] if min(both_ways(judge, *case)) >= 0.5] == []


def test_a_long_reply_keeps_its_answer():
    question, filler = "When was Middlemarch published?", "It is a novel that readers love to discuss at length. " * 120
    same, other = default_nli().support(
        question, [(f"{filler}It was published in {year}.", "It was published in 1871.") for year in (1871, 1902)]
    )
    assert same > 0.5 > other


def test_nli_pairs_are_deduplicated_and_cached(monkeypatch):
    seen, even = [], np.full(3, 1 / 3)
    monkeypatch.setattr(PairClassifier, "_classify", lambda _, pairs: seen.append(pairs) or [even] * len(pairs))
    judge = NLIJudge()
    judge.probabilities([("a", "b"), ("a", "b"), ("b", "a")])
    assert judge.probabilities([("b", "a"), ("a", "c")]).shape == (2, 3)
    assert seen == [[("a", "b"), ("b", "a")], [("a", "c")]]


@pytest.mark.slow
def test_labels_are_read_from_the_checkpoint(tmp_path):
    default_nli().probabilities([("a", "b")])
    model, tokenizer, _ = default_nli().classifier._model._loaded
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    config, pair = tmp_path / "config.json", [("A dog runs.", "An animal moves.")]
    swapped = (
        config.read_text()
        .replace("entailment", "@")
        .replace("contradiction", "ENTAILMENT")
        .replace("@", "CONTRADICTION")
    )
    config.write_text(swapped)
    np.testing.assert_allclose(
        NLIJudge(str(tmp_path)).probabilities(pair), default_nli().probabilities(pair)[:, ::-1], atol=1e-5
    )
    config.write_text(swapped.replace("ENTAILMENT", "happy"))
    with pytest.raises(InputError, match="not an NLI or fact-checking checkpoint"):
        NLIJudge(str(tmp_path)).probabilities(pair)


def test_the_llm_judge_weighs_yes_against_no():
    helper = scripted_guard(lambda request: written(request.answer, -math.log({"Yes": 0.6, "No": 0.2}[request.answer])))
    assert LLMJudge(helper).support("Who?", [("a", "b"), ("a", "b")]) == pytest.approx([0.75, 0.75])
    assert len(helper.backend.batches[0]) == 2


def test_the_llm_judge_on_a_real_model(model, tokenizer):
    judge = LLMJudge(model, tokenizer)
    asked = []
    run = judge._model.run
    judge._model.run = lambda requests: asked.extend(requests) or run(requests)
    (score,) = judge.support("Who wrote Emma?", [("Jane Austen.", "Austen wrote it.")])
    inputs = tokenizer.apply_chat_template(list(asked[0].messages), add_generation_prompt=True, return_tensors="pt")
    logits = model(**inputs).logits[0, -1, tokenizer.convert_tokens_to_ids(["Yes", "No"])]
    assert score == pytest.approx(logits.softmax(-1)[0].item(), abs=1e-3)
