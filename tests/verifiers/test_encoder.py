"""Our forward pass against transformers' own, on a tiny random DeBERTa."""

import pytest
import torch
from transformers import DebertaV2Config, DebertaV2ForSequenceClassification

from glibguard.verifiers.encoder import MAX_TOKENS, CrossEncoder, Tokens

LABELS = [("entailment", "not_entailment"), ("contradiction", "entailment", "neutral")]


def tiny_deberta(labels=LABELS[0]):
    """Set up as DeBERTa-v3 is, with so few buckets that short texts reach the logarithmic ones and their limit."""
    config = DebertaV2Config(
        vocab_size=100,
        hidden_size=32,
        pooler_hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        initializer_range=0.3,
        relative_attention=True,
        share_att_key=True,
        position_buckets=16,
        max_position_embeddings=64,
        pos_att_type=["p2c", "c2p"],
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
        id2label=dict(enumerate(labels)),
        label2id={name: number for number, name in enumerate(labels)},
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return DebertaV2ForSequenceClassification(config).eval()


def tokens(length):
    ids = torch.randint(1, 100, (length,), generator=torch.Generator().manual_seed(length))
    return Tokens(tuple(ids.tolist()), ((0, 1), (1, 2)))


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("lengths", [[5], [16], [37, 9, 100], [MAX_TOKENS]])
@torch.no_grad()
def test_it_equals_transformers_own_pass_whatever_the_padding(labels, lengths):
    base, batch = tiny_deberta(labels), [tokens(length) for length in lengths]
    encoder, entailed = CrossEncoder(base), labels.index("entailment")
    for row, scores, words in zip(batch, *encoder(batch), strict=True):
        theirs = base(torch.tensor([row.ids]), output_hidden_states=True)
        logits = theirs.logits[0].tolist()
        entailment = logits.pop(entailed)
        assert scores[0].item() == pytest.approx(sum(logits) / len(logits) - entailment, abs=1e-3)
        # The piece's two tokens, and the closing one.
        expected = encoder.word_head(theirs.hidden_states[-1][0, -3:])[:, 0]
        torch.testing.assert_close(words, expected, atol=1e-3, rtol=0)
        assert scores[-1] == words.max()


@torch.no_grad()
def test_an_adapter_adds_its_low_rank_pairs_and_replaces_the_heads():
    seeded = torch.Generator().manual_seed(1)
    left, right = (torch.randn(shape, generator=seeded) / 4 for shape in ((48, 2), (2, 32)))
    merged, by_hand = CrossEncoder(tiny_deberta()), tiny_deberta()
    merged.merge({"layers.1.up.left": left, "layers.1.up.right": right, "head.bias": merged.head.bias + 2})
    by_hand.deberta.encoder.layer[1].intermediate.dense.weight += left @ right
    entailed, other = by_hand(torch.tensor([tokens(20).ids])).logits[0].tolist()
    assert merged([tokens(20)])[0][0, :4].tolist() == pytest.approx([other - entailed + 2, 2, 2, 2], abs=1e-3)
