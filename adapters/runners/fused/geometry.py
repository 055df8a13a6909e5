"""A model's sizes, scales and kinds of layer: all that the core needs beside its weights."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from adapters.errors import UnsuitedRunner
from adapters.runners.fused.structs import MAX_HEAD_WIDTH, MAX_INPUTS, MAX_TAPS
from adapters.runners.slots import SlotRules

NO_WINDOW = 2**30


@dataclass(frozen=True, eq=False)
class Rope:
    frequencies: NDArray[np.float32]  # the angle that each pair turns by, from position to position
    scale: float = 1
    long_frequencies: NDArray[np.float32] | None = None  # for sequences past Geometry.long_after
    axes: NDArray[np.uint8] | None = None  # for each pair: 0 to turn by time, 1 by row, 2 by column


@dataclass(frozen=True)
class Attention:
    num_heads: int
    num_kv_heads: int
    head_width: int
    scale: float
    rope: Rope | None = None
    window: int = NO_WINDOW
    only_looks_back: bool = False  # even the slots of an indivisible picture do
    cap: float = 0  # no score is larger. 0 for none
    is_gated: bool = False
    has_sinks: bool = False
    normalises_values: bool = False
    keys_are_values: bool = False  # one matrix makes both
    lender: int | None = None  # the earlier layer whose keys and values it reads
    growth: float = 0  # see core.h
    growth_span: int = 0

    def __post_init__(self) -> None:
        width, num_turned = self.head_width, 2 * len(self.rope.frequencies) if self.rope else 0
        if (
            width % 2
            or not num_turned <= width <= MAX_HEAD_WIDTH
            or self.num_heads % self.num_kv_heads
        ):
            raise UnsuitedRunner(f"it has {self.num_heads} heads of width {width}")
        if self.scale <= 0 or self.window < 1:
            raise UnsuitedRunner("its attention's scale or window is not above 0")

    @property
    def mixed_width(self) -> int:
        return self.num_heads * self.head_width

    @property
    def kv_width(self) -> int:
        return self.num_kv_heads * self.head_width

    @property
    def projected_width(self) -> int:
        own_kv_width = 2 * self.kv_width if self.lender is None else 0
        return self.mixed_width * (1 + self.is_gated) + own_kv_width


@dataclass(frozen=True)
class Recurrence:
    """Each head has a matrix (key_width, value_width). A short convolution has no heads."""

    kind: Literal["delta_net", "mamba", "short_convolution"]
    num_taps: int
    mixed_width: int
    num_heads: int = 0
    num_key_heads: int = 0
    key_width: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.num_taps <= MAX_TAPS or self.key_width > MAX_HEAD_WIDTH:
            raise UnsuitedRunner("its convolution or its state is wider than the core allows")
        if self.num_heads and (
            self.num_heads % self.num_key_heads or self.mixed_width % self.num_heads
        ):
            raise UnsuitedRunner(f"its {self.num_heads} recurrent heads do not divide evenly")

    @property
    def value_width(self) -> int:
        return self.mixed_width // self.num_heads if self.num_heads else 0

    @property
    def num_channels(self) -> int:
        """Those that are convolved: queries, keys and values."""
        return 2 * self.num_key_heads * self.key_width + self.mixed_width

    @property
    def projected_width(self) -> int:
        """The channels and the gates. The top of each kind's C file has their order."""
        others = {"delta_net": 2 * self.num_heads, "mamba": self.num_heads}
        return self.num_channels + self.mixed_width + others.get(self.kind, self.mixed_width)


@dataclass(frozen=True)
class Experts:
    count: int
    num_active: int
    width: int
    renormalises: bool = True

    def __post_init__(self) -> None:
        if not 1 <= self.num_active <= self.count:
            raise UnsuitedRunner(f"each token takes {self.num_active} of {self.count} experts")


@dataclass(frozen=True)
class Layer:
    mixer: Attention | Recurrence
    dense_width: int  # 0 if it has only experts
    experts: Experts | None = None


@dataclass(frozen=True)
class Gate:
    kind: Literal["silu", "tanh_gelu", "clamped"] = "silu"
    slope: float = 0
    limit: float = 0


@dataclass(frozen=True)
class Geometry:
    vocab_size: int
    width: int
    layers: list[Layer]
    epsilon: float
    gate: Gate = field(default_factory=Gate)
    is_causal: bool = True  # if not, each token sees the whole of its span
    embedding_scale: float = 1
    residual_scale: float = 1
    logit_scale: float = 1
    logit_cap: float = 0
    reminder_width: int = 0  # of Gemma 4's per-layer inputs
    long_after: int | None = None  # as in `Traits`
    slot_rules: SlotRules | None = None  # None if it takes no images

    def __post_init__(self) -> None:
        if not self.attentions:
            raise UnsuitedRunner("it has no layer with attention")
        if self.widest_input > MAX_INPUTS:
            raise UnsuitedRunner(f"it has a layer with more than {MAX_INPUTS:,} inputs")

    @property
    def widest_input(self) -> int:
        widths = [self.width, self.reminder_width]
        for layer in self.layers:
            widths += [layer.mixer.mixed_width, layer.dense_width]
            widths += [layer.experts.width] if layer.experts else []
        return max(widths)

    @property
    def attentions(self) -> dict[int, Attention]:
        """By the index of their layer, as are the next."""
        mixers = enumerate(layer.mixer for layer in self.layers)
        return {index: mixer for index, mixer in mixers if isinstance(mixer, Attention)}

    @property
    def recurrences(self) -> dict[int, Recurrence]:
        mixers = enumerate(layer.mixer for layer in self.layers)
        return {index: mixer for index, mixer in mixers if isinstance(mixer, Recurrence)}
