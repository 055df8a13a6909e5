"""Token ids in, vectors out: the encoder, its pooling, and the layers after it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from adapters.checkpoint.config import Checkpoint, read_json
from adapters.checkpoint.recipe import Recipe, Stage
from adapters.errors import LoadError
from adapters.options import LoadOptions
from adapters.runners.hf.packed.linear import pack_weights
from adapters.runners.hf.pretrained import load_model
from adapters.system import devices, placement
from adapters.system.devices import dtype_name

Transform = Callable[[Tensor], Tensor]

CPU_BATCH_TOKENS = 1024  # past this, a layer's activations no longer stay in the cache
GPU_BATCH_TOKENS = 16_384


class Embedder:
    def __init__(self, checkpoint: Checkpoint, recipe: Recipe, options: LoadOptions) -> None:
        device = devices.pick_device(options.device)
        on_cpu = device.type == "cpu"
        # In 16 bits the vectors drift from those that an index may already hold.
        wanted = "float32" if on_cpu and options.dtype == "auto" else options.dtype
        dtype = devices.pick_dtype(wanted, devices.dtype_named(checkpoint.dtype), device)
        # Of an encoder-decoder, such as sentence-t5, only the encoder is there.
        is_half = checkpoint.is_encoder_decoder or "T5EncoderModel" in (
            checkpoint.config.get("architectures") or ()
        )
        auto_class = transformers.AutoModelForTextEncoding if is_half else transformers.AutoModel
        self._model = load_model(checkpoint, options, device, dtype, auto_class)
        self._model.config.use_cache = False
        if on_cpu:
            pack_weights(self._model, dtype)
        self._recipe = recipe
        self._pad_id: int = checkpoint.text_config.get("pad_token_id") or 0

        self.device = str(device)
        self.precision = dtype_name(dtype)
        self.max_batch_tokens = CPU_BATCH_TOKENS if on_cpu else GPU_BATCH_TOKENS
        try:
            self._layers = [_load_layer(layer, options) for layer in recipe.layers]
            self.size = len(self.embed([[self._pad_id] * 4], [0])[0]) // 4
        except Exception as error:
            raise LoadError(f"Cannot embed with {checkpoint.folder}: {error}") from error
        placement.return_memory()

    @torch.inference_mode()
    def embed(self, rows: Sequence[Sequence[int]], num_unpooled: Sequence[int]) -> list[bytes]:
        """A little-endian float32 vector a row. The pooling skips its first `num_unpooled` ids."""
        lengths = [len(row) for row in rows]
        width = max(lengths)
        ids = torch.tensor([[*row, *[self._pad_id] * (width - len(row))] for row in rows])
        mask = (torch.arange(width) < torch.tensor(lengths)[:, None]).long()
        output = self._model(input_ids=ids.to(self.device), attention_mask=mask.to(self.device))
        hidden = output[0].float()  # [rows, width, hidden]
        pooled = [
            torch.cat([_pool(name, states[:length], skipped) for name in self._recipe.poolings])
            for states, length, skipped in zip(hidden, lengths, num_unpooled, strict=True)
        ]
        vectors = torch.stack(pooled).cpu()
        for layer in self._layers:
            vectors = layer(vectors)
        return [vector.tobytes() for vector in vectors.numpy().astype("<f4", copy=False)]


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


def _load_layer(layer: Stage, options: LoadOptions) -> Transform:
    if layer.kind == "Normalize":
        return lambda x: functional.normalize(x, dim=-1)
    weights = _read_weights(layer.folder, options)
    if layer.kind == "LayerNorm":
        gain, bias = weights["norm.weight"], weights["norm.bias"]
        return lambda x: functional.layer_norm(x, gain.shape, gain, bias)

    config = read_json(layer.folder / "config.json")
    path = config.get("activation_function", "torch.nn.Tanh")
    if not path.startswith("torch.nn."):
        raise LoadError(f"its activation {path} is not one of torch's. Use another model.")
    activation: Transform = getattr(nn, path.rpartition(".")[2])()

    def dense(x: Tensor) -> Tensor:
        y = activation(functional.linear(x, weights["linear.weight"], weights.get("linear.bias")))
        if not config.get("use_residual"):
            return y
        return y + (x @ weights["residual.weight"].T if "residual.weight" in weights else x)

    return dense


def _read_weights(folder: Path, options: LoadOptions) -> dict[str, Tensor]:
    safe, pickled = folder / "model.safetensors", folder / "pytorch_model.bin"
    if options.allow_pickle and not safe.exists():
        weights = torch.load(pickled, map_location="cpu", weights_only=True)
    else:
        weights = load_file(safe)
    return {name: weight.to(torch.float32, copy=True) for name, weight in weights.items()}
