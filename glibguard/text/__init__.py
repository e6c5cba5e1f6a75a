"""Reading text without a model: words, sentences, and what kind of answer a question wants."""
