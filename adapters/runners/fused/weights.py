"""From safetensors to the core's panels, a matrix at a time: the model is never held twice."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from torch import Tensor

from adapters.errors import LoadError, UnsuitedRunner
from adapters.runners.fused import native
from adapters.runners.fused.geometry import Geometry

log = logging.getLogger(__name__)

EMBEDDING, HEAD = "model.embed_tokens", "lm_head"


class Weights:
    """`model` points into memory that lives as long as this object."""

    def __init__(
        self, files: Sequence[Path], geometry: Geometry, core: native.Core, precision: str
    ) -> None:
        self._geometry, self._core = geometry, core
        self._file_of: dict[str, Path] = {}
        self._vectors: list[NDArray[np.float32]] = []
        self._dtypes: set[torch.dtype] = set()
        for file in files:
            try:
                with safe_open(file, "pt") as tensors:
                    self._file_of |= dict.fromkeys(tensors.keys(), file)
            except (SafetensorError, OSError) as error:
                raise LoadError(f"Cannot read {file}: {error}. Pull or import it again.") from error

        # The vocabulary's matrices suffer most from 4 bits, and are a small share of the model.
        table_precision = "int8" if precision == "int4" else precision
        # One run of memory, on huge pages, which are read faster.
        self._memory = native.allocate(
            self._total_bytes(precision, table_precision), huge_pages=True
        )
        self._num_used = 0
        self.layers = (native.CLayer * len(geometry.windows))()
        for index, window in enumerate(geometry.windows):
            self.layers[index] = self._layer(f"model.layers.{index}", window, precision)

        size = (geometry.vocab_size, geometry.width)
        embedding = head = self._matrix({EMBEDDING: size}, table_precision)
        if not geometry.ties_head:
            head = self._matrix({HEAD: size}, table_precision)
        self.model = native.CModel(
            n_layers=len(self.layers),
            width=geometry.width,
            n_heads=geometry.num_heads,
            n_kv_heads=geometry.num_kv_heads,
            head_width=geometry.head_width,
            value_width=core.padded(geometry.head_width),
            epsilon=geometry.epsilon,
            embedding_scale=geometry.embedding_scale,
            attention_scale=geometry.attention_scale,
            residual_scale=geometry.residual_scale,
            logit_scale=geometry.logit_scale,
            rope_scale=geometry.rope_scale,
            frequencies=self._keep(torch.from_numpy(geometry.frequencies)),
            final_gain=self._gain("model.norm", geometry.width),
            layers=self.layers,
            embedding=embedding,
            head=head,
        )
        # A weight that nothing took belongs to a part of the model that the core would skip.
        if unused := [n for n in self._file_of if n != f"{HEAD}.weight" and "inv_freq" not in n]:
            raise UnsuitedRunner(f"the core has no use for its weight {unused[0]}")
        if others := self._dtypes - {torch.bfloat16}:
            log.info("Converted weights from %s to bfloat16.", str(others.pop()).split(".")[1])

    def _total_bytes(self, precision: str, table_precision: str) -> int:
        geometry, width = self._geometry, self._geometry.width
        queries, keys = geometry.query_width, geometry.key_width
        sizes = [(queries + 2 * keys, width), (width, queries)]
        sizes += [(2 * geometry.mlp_width, width), (width, geometry.mlp_width)]
        layer = sum(self._bytes(precision, *size) for size in sizes)
        table = self._bytes(table_precision, geometry.vocab_size, width)
        return len(geometry.windows) * layer + (1 if geometry.ties_head else 2) * table

    def _bytes(self, precision: str, num_out: int, num_in: int) -> int:
        matrix = native.CMatrix(format=native.FORMATS[precision], n_out=num_out, n_in=num_in)
        return -(-self._core.matrix_bytes(matrix) // 64) * 64

    def _layer(self, prefix: str, window: int, precision: str) -> native.CLayer:
        geometry, attention = self._geometry, f"{prefix}.self_attn"
        width, mlp_width = geometry.width, geometry.mlp_width
        queries, keys = geometry.query_width, geometry.key_width
        qkv = {
            f"{attention}.{x}_proj": (n, width)
            for x, n in zip("qkv", (queries, keys, keys), strict=True)
        }
        if f"{prefix}.shared_mlp.input_linear.weight" in self._file_of:  # Granite 4
            gate_up = {f"{prefix}.shared_mlp.input_linear": (2 * mlp_width, width)}
            down = f"{prefix}.shared_mlp.output_linear"
        else:
            gate_up = {f"{prefix}.mlp.{x}_proj": (mlp_width, width) for x in ("gate", "up")}
            down = f"{prefix}.mlp.down_proj"
        has_head_norms = f"{attention}.q_norm.weight" in self._file_of
        return native.CLayer(
            attention_gain=self._gain(f"{prefix}.input_layernorm", width),
            mlp_gain=self._gain(f"{prefix}.post_attention_layernorm", width),
            query_gain=self._gain(f"{attention}.q_norm", geometry.head_width)
            if has_head_norms
            else None,
            key_gain=self._gain(f"{attention}.k_norm", geometry.head_width)
            if has_head_norms
            else None,
            qkv=self._matrix(qkv, precision),
            out=self._matrix({f"{attention}.o_proj": (width, queries)}, precision),
            gate_up=self._matrix(gate_up, precision, is_gated=True),
            down=self._matrix({down: (width, mlp_width)}, precision),
            window=window,
        )

    def _matrix(
        self, parts: dict[str, tuple[int, int]], precision: str, is_gated: bool = False
    ) -> native.CMatrix:
        """One matrix from these layers' weights, one below the other."""

        def join(tensors: list[Tensor]) -> Tensor:
            joined = tensors[0] if len(tensors) == 1 else torch.cat(tensors)
            return self._interleave(joined) if is_gated else joined

        weight = join([self._take(f"{name}.weight", size) for name, size in parts.items()])
        self._dtypes.add(weight.dtype)
        weight = weight.bfloat16().contiguous()
        matrix = native.CMatrix(
            panels=self._memory.ctypes.data + self._num_used,
            format=native.FORMATS[precision],
            n_out=weight.shape[0],
            n_in=weight.shape[1],
        )
        if f"{next(iter(parts))}.bias" in self._file_of:
            bias = join(
                [self._take(f"{name}.bias", size[:1])[:, None] for name, size in parts.items()]
            )
            matrix.bias = self._keep(F.pad(bias[:, 0], (0, self._core.panel_width)))
        self._num_used += self._bytes(precision, *weight.shape)
        assert self._num_used <= len(self._memory)
        self._core.pack(matrix, weight.data_ptr())
        return matrix

    def _interleave(self, gate_then_up: Tensor) -> Tensor:
        """Put half a panel of the gate beside the same rows of `up`, panel after panel."""
        halves = gate_then_up.reshape(2, -1, gate_then_up.shape[-1])
        lanes = self._core.panel_width // 2
        if missing := -halves.shape[1] % lanes:
            halves = F.pad(halves, (0, 0, 0, missing))
        return halves.reshape(2, -1, lanes, halves.shape[-1]).transpose(0, 1).flatten(0, 2)

    def _gain(self, name: str, width: int) -> int:
        return self._keep(self._take(f"{name}.weight", (width,)))

    def _keep(self, vector: Tensor) -> int:
        self._vectors.append(vector.float().numpy().copy())
        return self._vectors[-1].ctypes.data

    def _take(self, name: str, size: tuple[int, ...]) -> Tensor:
        if name not in self._file_of:
            raise UnsuitedRunner(f"it has no weight named {name}")
        # Opened anew each time: pages of a file that stays mapped would count as resident.
        with safe_open(self._file_of.pop(name), "pt") as tensors:
            tensor: Tensor = tensors.get_tensor(name)
        if tensor.shape != size or not tensor.is_floating_point():  # C would read past its end
            raise UnsuitedRunner(f"{name} is {tensor.dtype} {tuple(tensor.shape)}, and not {size}")
        return tensor
