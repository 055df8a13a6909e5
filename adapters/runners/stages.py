"""What a sentence-transformers model does to a vector after its pooling.

It is numpy, unless the weights are pickled or the activation is a rare one. Each vector is summed
by itself, and on one thread, which a BLAS would not promise.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adapters.checkpoint.config import read_json
from adapters.checkpoint.recipe import Recipe, Stage
from adapters.checkpoint.tensors import TensorFiles, to_float32
from adapters.errors import LoadError
from adapters.options import LoadOptions

Vectors = NDArray[np.float32]  # (rows, dimensions)
Transform = Callable[[Vectors], Vectors]

ACTIVATIONS: dict[str, Transform] = {"Identity": np.asarray, "Tanh": np.tanh}
NORM_EPSILON = 1e-5  # torch's default, which sentence-transformers keeps


class Stages:
    def __init__(self, recipe: Recipe, options: LoadOptions) -> None:
        self._transforms = [_load(stage, options) for stage in recipe.layers]

    def finish(self, vectors: Vectors) -> list[bytes]:
        """A little-endian float32 vector a row."""
        for transform in self._transforms:
            vectors = transform(vectors)
        return [vector.tobytes() for vector in vectors.astype("<f4", copy=False)]


def _load(stage: Stage, options: LoadOptions) -> Transform:
    if stage.kind == "Normalize":
        return lambda x: x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12)
    weights = _read_weights(stage.folder, options)
    if stage.kind == "LayerNorm":
        return lambda x: _standardise(x) * weights["norm.weight"] + weights["norm.bias"]

    config = read_json(stage.folder / "config.json")
    activation = _find_activation(config.get("activation_function", "torch.nn.Tanh"))

    def dense(x: Vectors) -> Vectors:
        y = activation(linear(x, weights["linear.weight"]) + weights.get("linear.bias", 0))
        if not config.get("use_residual"):
            return y
        return y + (linear(x, weights["residual.weight"]) if "residual.weight" in weights else x)

    return dense


def _standardise(x: Vectors) -> Vectors:
    deviation = np.sqrt(x.var(axis=1, keepdims=True) + NORM_EPSILON)
    return np.asarray((x - x.mean(axis=1, keepdims=True)) / deviation)


def linear(x: Vectors, weight: NDArray[np.float32]) -> Vectors:
    return np.stack([np.einsum("oi,i->o", weight, row) for row in x])


def _find_activation(path: str) -> Transform:
    if not path.startswith("torch.nn."):
        raise LoadError(f"its activation {path} is not one of torch's. Use another model.")
    if (name := path.rpartition(".")[2]) in ACTIVATIONS:
        return ACTIVATIONS[name]
    import torch

    module = getattr(torch.nn, name)().requires_grad_(False)
    return lambda x: np.stack([module(torch.from_numpy(row)).numpy() for row in x])


def _read_weights(folder: Path, options: LoadOptions) -> dict[str, NDArray[np.float32]]:
    safe, pickled = folder / "model.safetensors", folder / "pytorch_model.bin"
    if safe.exists() or not options.allow_pickle:
        tensors = TensorFiles([safe])
        return {name: to_float32(tensors.read(name)) for name in tensors.shapes}
    import torch

    weights = torch.load(pickled, map_location="cpu", weights_only=True)
    return {name: weight.detach().float().numpy() for name, weight in weights.items()}
