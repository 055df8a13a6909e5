"""Token ids in, vectors out: an encoder in transformers, its pooling, and the layers after it."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.recipe import Recipe
from adapters.options import LoadOptions
from adapters.runners.hf.packed.linear import pack_weights
from adapters.runners.hf.pretrained import load_model
from adapters.runners.stages import Stages
from adapters.system import devices
from adapters.system.devices import dtype_name

CPU_BATCH_TOKENS = 1024  # past this, a layer's activations no longer stay in the cache
GPU_BATCH_TOKENS = 16_384


class PaddedModel:
    """A model in transformers that takes whole rows, padded to one length."""

    has_own_team = False
    pads = True

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions, auto_class: Any) -> None:
        device = devices.pick_device(options.device)
        on_cpu = device.type == "cpu"
        # In 16 bits the vectors drift from those that an index may already hold.
        wanted = "float32" if on_cpu and options.dtype == "auto" else options.dtype
        dtype = devices.pick_dtype(wanted, devices.dtype_named(checkpoint.dtype), device)
        self._model = load_model(checkpoint, options, device, dtype, auto_class)
        self._model.config.use_cache = False
        if on_cpu:
            pack_weights(self._model, dtype)
        self._pad_id: int = checkpoint.text_config.get("pad_token_id") or 0

        self.device = str(device)
        self.precision = dtype_name(dtype)
        self.max_batch_tokens = CPU_BATCH_TOKENS if on_cpu else GPU_BATCH_TOKENS

    def _pad(self, rows: Sequence[Sequence[int]]) -> dict[str, Tensor]:
        lengths = [len(row) for row in rows]
        width = max(lengths)
        ids = torch.tensor([[*row, *[self._pad_id] * (width - len(row))] for row in rows])
        mask = (torch.arange(width) < torch.tensor(lengths)[:, None]).long()
        return {"input_ids": ids.to(self.device), "attention_mask": mask.to(self.device)}


class TorchEmbedder(PaddedModel):
    def __init__(self, checkpoint: Checkpoint, recipe: Recipe, options: LoadOptions) -> None:
        # Of an encoder-decoder, such as sentence-t5, only the encoder is there.
        is_half = checkpoint.is_encoder_decoder or "T5EncoderModel" in (
            checkpoint.config.get("architectures") or ()
        )
        auto_class = transformers.AutoModelForTextEncoding if is_half else transformers.AutoModel
        super().__init__(checkpoint, options, auto_class)
        self._recipe, self._stages = recipe, Stages(recipe, options)

    @torch.inference_mode()
    def embed(self, rows: Sequence[Sequence[int]], leads: Sequence[int]) -> list[bytes]:
        hidden = self._model(**self._pad(rows))[0].float()  # [rows, width, hidden]
        pooled = [
            torch.cat([_pool(name, states[:length], skipped) for name in self._recipe.poolings])
            for states, length, skipped in zip(hidden, map(len, rows), leads, strict=True)
        ]
        return self._stages.finish(torch.stack(pooled).cpu().numpy())


def _pool(name: str, states: Tensor, num_unpooled: int) -> Tensor:
    """[tokens, hidden] to [hidden]."""
    first = min(num_unpooled, len(states) - 1)
    kept = states[first:]
    match name:
        case "cls":
            return kept[0]
        case "lasttoken":
            return kept[-1]
        case "max":
            return kept.amax(0)
        case "mean":
            return kept.mean(0)
        case "mean_sqrt_len_tokens":
            return kept.sum(0).div(len(kept) ** 0.5)
    assert name == "weightedmean"
    weights = torch.arange(first + 1.0, len(states) + 1, device=states.device)
    return weights @ kept / weights.sum()
