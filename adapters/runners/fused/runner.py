"""Hands a step to the C core, with the memory that it needs."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adapters.checkpoint.config import Checkpoint
from adapters.errors import UnsuitedRunner
from adapters.options import LoadOptions
from adapters.runner import BLOCK_SIZE, Step, Traits
from adapters.runners.fused import native
from adapters.runners.fused.geometry import Geometry, read_geometry
from adapters.runners.fused.weights import Weights
from adapters.system import devices

GROWTH = 2  # a buffer that proves too small gets this many times what is needed


class FusedRunner:
    name = "fused"
    device = "cpu"
    traits = Traits(has_own_team=True, max_step_tokens=576)

    def __init__(self, checkpoint: Checkpoint, library: Path, precision: str, threads: int) -> None:
        self._geometry = read_geometry(checkpoint.config)
        self._core = native.Core(library, threads)
        self._weights = Weights(checkpoint.weight_files, self._geometry, self._core, precision)
        self._model = self._weights.model
        self._buffers: dict[str, NDArray[np.uint8]] = {}
        self.precision = precision
        sampler = devices.describe_arithmetic(torch.device("cpu"), torch.float32)
        self.arithmetic = f"{self._core.instruction_set}; {sampler}"
        self.vocab_size = self._geometry.vocab_size
        self.kv_bytes_per_token = _kv_bytes_per_token(self._geometry, library)

    @classmethod
    def load(cls, checkpoint: Checkpoint, options: LoadOptions) -> "FusedRunner":
        precision = "bfloat16" if options.quantize == "none" else options.quantize
        return cls(checkpoint, _library_for(checkpoint, options), precision, options.threads)

    @staticmethod
    def foresee_kv_bytes(checkpoint: Checkpoint, options: LoadOptions) -> int:
        """What `kv_bytes_per_token` will be. Reads no weight, and raises as `load` does."""
        library = _library_for(checkpoint, options)
        return _kv_bytes_per_token(read_geometry(checkpoint.config), library)

    def allocate(self, num_blocks: int) -> None:
        self._model.n_blocks = num_blocks
        slots = self._geometry.num_kv_heads * num_blocks * BLOCK_SIZE
        for index, layer in enumerate(self._weights.layers):
            layer.keys = self._buffer(f"keys {index}", 2 * slots * self._geometry.head_width)
            layer.values = self._buffer(f"values {index}", 2 * slots * self._model.value_width)

    def run(self, step: Step) -> Tensor:
        rows: list[tuple[int, int, int, bool]] = []
        tables: list[int] = []
        for span in step:
            assert span.end <= len(span.blocks) * BLOCK_SIZE
            first_wanted = span.end - span.num_logits
            rows += (
                (token, position, len(tables), position >= first_wanted)
                for position, token in enumerate(span.tokens, span.start)
            )
            tables += span.blocks
        tokens, blocks = np.array(rows, np.int32), np.array(tables, np.int32)
        # C trusts its indices.
        assert 0 <= tokens[:, 0].min() <= tokens[:, 0].max() < self.vocab_size
        assert 0 <= blocks.min() <= blocks.max() < self._model.n_blocks

        num_logits, logits_width = (
            sum(s.num_logits for s in step),
            self._core.padded(self.vocab_size),
        )
        arguments = self._scratch(len(tokens), max(span.end for span in step))
        arguments.tokens, arguments.blocks = tokens.ctypes.data, blocks.ctypes.data
        arguments.logits = self._buffer("logits", 4 * max(1, num_logits) * logits_width)
        self._core.step(self._model, arguments)
        logits = self._buffers["logits"][: 4 * num_logits * logits_width].view(np.float32)
        return torch.from_numpy(logits.reshape(num_logits, logits_width)[:, : self.vocab_size])

    def release(self, sequence_id: int) -> None:
        """All of a sequence's state is in its blocks."""

    def _scratch(self, num_tokens: int, num_positions: int) -> native.CStep:
        core, geometry, layer = self._core, self._geometry, self._weights.layers[0]
        widest = core.padded(max(geometry.width, layer.out.n_in, geometry.mlp_width))
        score_stride = core.padded(num_positions)
        return native.CStep(
            n_tokens=num_tokens,
            residual=self._buffer("residual", 4 * num_tokens * core.padded(geometry.width)),
            qkv=self._buffer("qkv", 4 * num_tokens * core.padded(layer.qkv.n_out)),
            mixed=self._buffer("mixed", 4 * num_tokens * widest),
            rotations=self._buffer("rotations", 4 * num_tokens * geometry.head_width),
            inputs=self._buffer("inputs", core.input_bytes(num_tokens, widest)),
            tiles=self._buffer("tiles", 8 * num_tokens * geometry.num_heads),
            scores=self._buffer("scores", 4 * core.num_threads * core.tile_rows * score_stride),
            score_stride=score_stride,
        )

    def _buffer(self, name: str, num_bytes: int) -> int:
        """The address of at least that much memory, kept from step to step."""
        if len(self._buffers.get(name, ())) < num_bytes:
            self._buffers[name] = native.allocate(
                num_bytes * (GROWTH if name in self._buffers else 1)
            )
        return self._buffers[name].ctypes.data


def _library_for(checkpoint: Checkpoint, options: LoadOptions) -> Path:
    """The build of the core that can serve this model. Raises UnsuitedRunner if none can."""
    if devices.pick_device(options.device).type != "cpu":
        raise UnsuitedRunner("it runs only with --device cpu")
    if options.dtype not in ("auto", "bfloat16"):
        raise UnsuitedRunner(f"it needs --dtype auto or bfloat16, and not {options.dtype}")
    if options.quantize.startswith("bnb") or options.spreads or options.compile:
        raise UnsuitedRunner("bitsandbytes, device_map and compile work through transformers")
    read_geometry(checkpoint.config)
    if not any(file.suffix == ".safetensors" for file in checkpoint.weight_files):
        raise UnsuitedRunner("it reads safetensors only")
    is_asked_for = (options.runner, options.dtype, options.quantize) != ("auto", "auto", "none")
    if checkpoint.dtype == "float32" and not is_asked_for:
        raise UnsuitedRunner("its weights are float32, which only --dtype bfloat16 would round")
    return native.find_library(options.instruction_set)


def _kv_bytes_per_token(geometry: Geometry, library: Path) -> int:
    """Keys and values are float16, and a value is padded to whole panels."""
    value_width = native.Core(library, num_threads=1).padded(geometry.head_width)
    return 2 * len(geometry.windows) * geometry.num_kv_heads * (geometry.head_width + value_width)
