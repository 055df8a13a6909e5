"""Puts images' features into a model's own pass.

Each wrapper takes them in another way, or only from its own tower. Hooks on its text model's
modules suit them all.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from adapters.runners.slots import Slots


@contextmanager
def features_in(model: Any, slots: Slots) -> Iterator[None]:
    """Meanwhile, slots have features for embeddings, and get any deep ones after their layers."""
    table = model.get_input_embeddings()
    rows = torch.tensor(slots.rows, device=table.weight.device)
    first, *deep = torch.from_numpy(slots.features).to(rows.device)
    with ExitStack() as hooks:
        hooks.enter_context(table.register_forward_hook(partial(_replace, rows, first)))
        for layer, features in zip(model.get_decoder().layers, deep, strict=False):
            hooks.enter_context(layer.register_forward_hook(partial(_add, rows, features)))
        yield


def _replace(rows: Tensor, features: Tensor, _module: Any, _inputs: Any, stream: Tensor) -> Tensor:
    return stream.index_copy(1, rows, features[None].to(stream.dtype))


def _add(rows: Tensor, features: Tensor, _module: Any, _inputs: Any, stream: Tensor) -> Tensor:
    return stream.index_add(1, rows, features[None].to(stream.dtype))
