"""The `Sampler` in the C core. `DRAW` and `PICK` mirror the structs in `core/sample.h`."""

import struct
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.runner import LOGPROB_FLOOR, Draw, Token
from adapters.runners.fused import native
from adapters.runners.fused.native import address_of
from adapters.runners.fused.structs import CSampling

MAX_TOP = 20
DRAW = struct.Struct("3P 6i I 6f 0P")
SCORED = np.dtype([("id", np.int32), ("value", np.float32)])
PICK = struct.Struct("2i i f" + " i f" * MAX_TOP)
UNSET = -1  # where C has no None


class CoreSampler:
    def __init__(self, core: native.Core, vocab_size: int) -> None:
        self._core, self._vocab_size = core, vocab_size
        self._scratch = native.allocate(core.sampling_bytes(vocab_size))
        self._sampling = CSampling(scratch=self._scratch.ctypes.data, n_tokens=vocab_size)

    def __call__(self, logits: NDArray[np.float32], draws: Sequence[Draw]) -> list[Token | None]:
        assert logits.shape == (len(draws), self._vocab_size) and logits.dtype == np.float32
        orders = Orders(self._vocab_size, draws)
        picks = array("B", bytes(len(draws) * PICK.size))
        self._sampling.logits, self._sampling.n_rows = logits.ctypes.data, len(draws)
        self._sampling.stride = logits.strides[0] // logits.itemsize
        self._sampling.draws, self._sampling.picks = address_of(orders.structs), address_of(picks)
        self._core.sample(self._sampling)
        return list(map(self._read, draws, PICK.iter_unpack(picks)))

    def _read(self, draw: Draw, pick: tuple[Any, ...]) -> Token | None:
        is_sound, is_overruled, token_id, logprob = pick[:4]
        if not is_sound:
            return None
        if draw.sampling.top_logprobs is None:
            return Token(token_id, is_overruled=bool(is_overruled))
        listed = pick[4:][: 2 * min(draw.sampling.top_logprobs, self._vocab_size)]
        logprobs = (max(each, LOGPROB_FLOOR) for each in listed[1::2])
        top = list(zip(listed[::2], logprobs, strict=True))
        return Token(token_id, max(logprob, LOGPROB_FLOOR), top, bool(is_overruled))


class Orders:
    """Draws as the core reads them, and the arrays that they point to. C trusts their indices."""

    def __init__(self, vocab_size: int, draws: Sequence[Draw]) -> None:
        self._vocab_size = vocab_size
        self._arrays: list[NDArray[np.generic]] = []
        # By the `id` of each bias. One may be long, and many rows may share it.
        biases = {id(draw.sampling.logit_bias): draw.sampling.logit_bias for draw in draws}
        self._biases = {key: self._place_bias(bias) for key, bias in biases.items() if bias}
        self.structs = array("B", b"".join(map(self._pack, draws)))

    def _pack(self, draw: Draw) -> bytes:
        sampling = draw.sampling
        prompt = draw.prompt if sampling.repetition_penalty != 1 else ()
        num_top = UNSET if sampling.top_logprobs is None else sampling.top_logprobs
        assert num_top <= MAX_TOP and (draw.given is None or 0 <= draw.given < self._vocab_size)
        return DRAW.pack(
            0 if draw.mask is None else self._place_mask(draw.mask),
            self._place_history(prompt, draw.output) if sampling.penalizes else 0,
            self._biases.get(id(sampling.logit_bias), 0),
            *(len(prompt), len(draw.output), len(sampling.logit_bias)),
            UNSET if draw.given is None else draw.given,
            min(num_top, self._vocab_size),
            min(sampling.top_k, self._vocab_size),
            draw.key,
            *(0 if sampling.is_greedy else sampling.temperature, sampling.top_p, sampling.min_p),
            *(sampling.presence_penalty, sampling.frequency_penalty, sampling.repetition_penalty),
        )

    def _place_mask(self, mask: bytes) -> int:
        assert 8 * len(mask) >= self._vocab_size
        return self._place(np.frombuffer(mask, np.uint8))

    def _place_history(self, prompt: Sequence[int], output: Sequence[int]) -> int:
        history = np.concatenate([np.asarray(part, np.int32) for part in (prompt, output)])
        self._check(history)
        return self._place(history)

    def _place_bias(self, bias: Mapping[int, float]) -> int:
        pairs = np.fromiter(bias.items(), SCORED, len(bias))
        self._check(pairs["id"])
        return self._place(pairs)

    def _check(self, ids: NDArray[np.int32]) -> None:
        assert 0 <= ids.min(initial=0) <= ids.max(initial=0) < self._vocab_size

    def _place(self, numbers: NDArray[np.generic]) -> int:
        self._arrays.append(numbers)
        return numbers.ctypes.data
