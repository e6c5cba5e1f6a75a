import tomllib

import pytest
import torch
from safetensors.torch import load_file

from glibguard.verifiers.checkpoints import ENGLISH, MULTILINGUAL
from training import lora
from training.labelled import EXAMPLES
from training.train import read_adapter


@pytest.mark.parametrize("checkpoint", [ENGLISH, MULTILINGUAL], ids=lambda checkpoint: checkpoint.name)
def test_a_shipped_adapter_has_had_every_round_and_can_be_trained_on(checkpoint):
    weights, rounds = read_adapter(checkpoint.adapter)
    assert rounds == len(tomllib.loads(EXAMPLES.with_name("rounds.toml").read_text())[checkpoint.name])
    torch.testing.assert_close(lora.shipped(weights), load_file(checkpoint.adapter), rtol=0, atol=0)
