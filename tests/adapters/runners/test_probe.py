"""The packed runner's trial at load tells a fault from a close choice that rounding tipped."""

import pytest
import torch
import transformers

from adapters.errors import UnsuitedRunner
from adapters.runners.hf.packed.runner import PackedRunner
from tests.support.tiny import save_model


def differing(folder, positions):
    """A model whose packed logits are far from its own at one position of each text tried."""
    model = transformers.AutoModelForCausalLM.from_pretrained(save_model(folder))
    positions = iter(positions)

    def spoil(module, args, kwargs, output):
        if "packed_batch" in kwargs and len(kwargs["packed_batch"].step) > 1:
            output.logits[0, next(positions)] *= -1

    model.register_forward_hook(spoil, with_kwargs=True)
    return model


@pytest.mark.parametrize("positions", [(5, 0, 3), (2, 2, 4)])
def test_a_model_that_differs_here_and_there_is_served(tmp_path, positions):
    model = differing(tmp_path, positions)
    assert PackedRunner(model, torch.float32).vocab_size == model.config.vocab_size


@pytest.mark.parametrize("position", [0, 5])
def test_a_model_that_differs_at_one_position_of_every_text_is_refused(tmp_path, position):
    with pytest.raises(UnsuitedRunner, match="own logits"):
        PackedRunner(differing(tmp_path, [position] * 3), torch.float32)
