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
from adapters.runners.fused.shape import read_shape
from adapters.runners.fused.weights import Weights
from adapters.system import devices

GROWTH = 2  # a buffer that proves too small gets this many times what is needed


class FusedRunner:
    name = "fused"
    device = "cpu"
    traits = Traits(max_step_tokens=576)

    def __init__(self, checkpoint: Checkpoint, library: Path, precision: str, threads: int) -> None:
        self._shape = read_shape(checkpoint.config)
        self._core = native.Core(library, threads)
        self._weights = Weights(checkpoint.weight_files, self._shape, self._core, precision)
        self._model = self._weights.model
        self._buffers: dict[str, NDArray[np.uint8]] = {}
        self.precision = precision
        sampler = devices.describe_arithmetic(torch.device("cpu"), torch.float32)
        self.arithmetic = f"{self._core.instruction_set}; {sampler}"
        self.vocab_size = self._shape.vocab_size
        widths = self._shape.head_width + self._model.value_width
        self.kv_bytes_per_token = 2 * len(self._shape.windows) * self._shape.num_kv_heads * widths

    @classmethod
    def load(cls, checkpoint: Checkpoint, options: LoadOptions) -> "FusedRunner":
        if devices.pick_device(options.device).type != "cpu":
            raise UnsuitedRunner("it runs only with --device cpu")
        if options.dtype not in ("auto", "bfloat16"):
            raise UnsuitedRunner(f"it needs --dtype auto or bfloat16, and not {options.dtype}")
        if options.quantize.startswith("bnb") or options.spreads or options.compile:
            raise UnsuitedRunner("bitsandbytes, device_map and compile work through transformers")
        read_shape(checkpoint.config)
        if not any(file.suffix == ".safetensors" for file in checkpoint.weight_files):
            raise UnsuitedRunner("it reads safetensors only")
        is_asked_for = (options.runner, options.dtype, options.quantize) != ("auto", "auto", "none")
        if checkpoint.dtype == "float32" and not is_asked_for:
            raise UnsuitedRunner("its weights are float32, which only --dtype bfloat16 would round")
        precision = "bfloat16" if options.quantize == "none" else options.quantize
        return cls(
            checkpoint, native.find_library(options.instruction_set), precision, options.threads
        )

    def allocate(self, num_blocks: int) -> None:
        self._model.n_blocks = num_blocks
        slots = self._shape.num_kv_heads * num_blocks * BLOCK_SIZE
        for index, layer in enumerate(self._weights.layers):
            layer.keys = self._buffer(f"keys {index}", 2 * slots * self._shape.head_width)
            layer.values = self._buffer(f"values {index}", 2 * slots * self._model.value_width)

    def run(self, step: Step) -> Tensor:
        devices.set_threads(1)  # for the sampler: two pools of spinning threads would fight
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

    def _scratch(self, num_tokens: int, num_positions: int) -> native.Step:
        core, shape, layer = self._core, self._shape, self._weights.layers[0]
        widest = core.padded(max(shape.width, layer.out.n_in, shape.mlp_width))
        score_stride = core.padded(num_positions)
        return native.Step(
            n_tokens=num_tokens,
            residual=self._buffer("residual", 4 * num_tokens * core.padded(shape.width)),
            qkv=self._buffer("qkv", 4 * num_tokens * core.padded(layer.qkv.n_out)),
            mixed=self._buffer("mixed", 4 * num_tokens * widest),
            rotations=self._buffer("rotations", 4 * num_tokens * shape.head_width),
            inputs=self._buffer("inputs", core.input_bytes(num_tokens, widest)),
            tiles=self._buffer("tiles", 8 * num_tokens * shape.num_heads),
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
