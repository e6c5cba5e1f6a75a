"""Guard an existing `model.generate` call, or just record its energies."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from glibguard import EnergyLogitsProcessor, GuardedGenerator


def main(model, tokenizer) -> None:
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")

    guard = GuardedGenerator(model, tokenizer)
    output = guard.generate(**inputs, max_new_tokens=24, return_dict_in_generate=True)
    print(tokenizer.decode(output.sequences[0, inputs.input_ids.shape[1] :], skip_special_tokens=True))
    print(output.verdicts[0])

    processor = EnergyLogitsProcessor(model)
    sequences = model.generate(**inputs, max_new_tokens=24, logits_processor=[processor])
    (trace,) = processor.traces(sequences)
    print(f"Mean spilled energy: {trace.pool('spilled', 'mean'):.2f}")


if __name__ == "__main__":
    name = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    main(AutoModelForCausalLM.from_pretrained(name, dtype="float32"), AutoTokenizer.from_pretrained(name))
