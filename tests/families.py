"""Real chat templates, from the `trl` package, on a tokenizer of bytes and a tiny model that writes what it is told."""

import re
from functools import cache
from importlib.metadata import distribution

import torch
from models import tiny
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from glibguard.backends.local.backend import LocalBackend

_CONTROL = re.compile(
    r'<\|[\w/"]+\|?>|<\w+\|>|<｜[\w▁]+｜>|｜DSML｜|\[/?(?:THINK|INST|ARGS|TOOL_[A-Z]+)\]|</?(?:think|tool_call|arg_\w+)>'
)
_VOCABULARY = 384


@cache
def _model():
    return tiny(vocab_size=_VOCABULARY, max_position_embeddings=8192, num_hidden_layers=1)


@cache
def backend_of(family):
    """Every control token that the family's template names is a special token, which plain decoding would drop."""
    template = distribution("trl").locate_file(f"trl/chat_templates/{family}.jinja").read_text(encoding="utf-8")
    pieces = ["<unk>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(sorted(set(_CONTROL.findall(template))))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = template
    return LocalBackend(_model(), tokenizer)


def turn_of(family, question, reply, **options):
    """What the template says that its model writes, after the generation prompt, to give this reply."""
    tokenizer, asked = backend_of(family).codec.tokenizer, [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(asked, tokenize=False, add_generation_prompt=True, **options)
    whole = tokenizer.apply_chat_template([*asked, {"role": "assistant", **reply}], tokenize=False, **options)
    prompt, whole = prompt.rpartition(question)[2], whole.rpartition(question)[2]
    assert whole.startswith(prompt.rstrip()), (prompt, whole)
    return whole.removeprefix(prompt if whole.startswith(prompt) else prompt.rstrip()).rstrip()


class Writes:
    """A logits processor that has the model write `thought`, for as long as it is let, and then `text`."""

    def __init__(self, family, text, thought="", closing=None):
        self.encode = backend_of(family).codec.tokenizer.encode
        self.start, self.text, self.thought, self.closing = None, text, thought, closing

    def __deepcopy__(self, memo):
        fresh = object.__new__(Writes)
        fresh.__dict__.update(self.__dict__)
        return fresh

    def __call__(self, ids, scores):
        self.start = self.start or ids.shape[1]
        written, script = ids[0, self.start :].tolist(), self.encode(self.thought + self.text)
        if self.closing:
            closing = self.encode(self.closing)
            ends = (end for end in range(len(written) + 1) if written[:end][-len(closing) :] == closing)
            if (end := next(ends, None)) is not None:
                written, script = written[end:], self.encode(self.text)
        token = [*script, 2][min(len(written), len(script))]
        return torch.full_like(scores, -torch.inf).index_fill_(1, torch.tensor(token), 0)
