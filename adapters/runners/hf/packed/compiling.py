"""`torch.compile` for decode steps, whose time goes to launching small kernels."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from transformers.modeling_layers import GradientCheckpointingLayer

import adapters
from adapters.errors import LoadError


def check_compiler(device: torch.device) -> None:
    """A CPU's kernels are built with a C++ compiler, and a GPU's launchers with a C one."""
    variable, default = ("CXX", "g++") if device.type == "cpu" else ("CC", "gcc")
    if shutil.which(compiler := os.environ.get(variable, default)) is None:
        raise LoadError(
            f"`compile` needs a compiler at run time, and there is no {compiler}. "
            f"Install one, name one in {variable}, or leave the setting out."
        )


class CompiledLayers:
    """Each decoder layer is compiled by itself: they share their code, so it is built once."""

    def __init__(self, model: nn.Module) -> None:
        if os.environ["TORCHINDUCTOR_CACHE_DIR"] == adapters.NO_CACHE_DIR:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(prefix="inhouse-compile-")
        self._is_on = False
        layers = [each for each in model.modules() if isinstance(each, GradientCheckpointingLayer)]
        if not layers:
            raise LoadError("`compile` finds no decoder layers in this model. Leave it out.")
        for layer in layers:
            layer.forward = self._switch(layer.forward, torch.compile(layer.forward, dynamic=True))

    @contextmanager
    def on(self) -> Iterator[None]:
        self._is_on = True
        try:
            yield
        finally:
            self._is_on = False

    def _switch(
        self, plain: Callable[..., Any], compiled: Callable[..., Any]
    ) -> Callable[..., Any]:
        return lambda *args, **kwargs: (compiled if self._is_on else plain)(*args, **kwargs)
