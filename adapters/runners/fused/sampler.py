"""The `Sampler` in the C core. `DRAW` and `PICK` mirror the structs in `core/sample.h`."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from adapters.runner import LOGPROB_FLOOR, Draw, Token
from adapters.runners.fused import native

MAX_TOP = 20
DRAW = struct.Struct("3P 6i I 6f 0P")
SCORED = np.dtype([("id", np.int32), ("value", np.float32)])
PICK = np.dtype(
    [
        ("is_sound", np.int32),
        ("is_overruled", np.int32),
        ("token", SCORED),
        ("top", SCORED, MAX_TOP),
    ]
)
UNSET = -1  # where C has no None


class CoreSampler:
    def __init__(self, core: native.Core, vocab_size: int) -> None:
        self._core, self._vocab_size = core, vocab_size
        self._scratch = native.allocate(core.sampling_bytes(vocab_size))

    def __call__(self, logits: NDArray[np.float32], draws: Sequence[Draw]) -> list[Token | None]:
        assert logits.shape == (len(draws), self._vocab_size) and logits.dtype == np.float32
        orders = Orders(self._vocab_size, draws)
        picks = np.empty(len(draws), PICK)
        self._core.sample(
            native.CSampling(
                logits=logits.ctypes.data,
                draws=orders.structs.ctypes.data,
                picks=picks.ctypes.data,
                scratch=self._scratch.ctypes.data,
                n_rows=len(draws),
                n_tokens=self._vocab_size,
                stride=logits.strides[0] // logits.itemsize,
            )
        )
        tokens: list[Token | None] = []
        for draw, pick in zip(draws, cast(list[Any], picks.tolist()), strict=True):
            is_sound, is_overruled, (token_id, logprob), listed = pick
            if not is_sound:
                tokens.append(None)
            elif draw.sampling.top_logprobs is None:
                tokens.append(Token(token_id, is_overruled=bool(is_overruled)))
            else:
                listed = listed[: min(draw.sampling.top_logprobs, self._vocab_size)].tolist()
                top = [(other, max(value, LOGPROB_FLOOR)) for other, value in listed]
                tokens.append(Token(token_id, max(logprob, LOGPROB_FLOOR), top, bool(is_overruled)))
        return tokens


class Orders:
    """Draws as the core reads them, and the arrays that they point to. C trusts their indices."""

    def __init__(self, vocab_size: int, draws: Sequence[Draw]) -> None:
        self._vocab_size = vocab_size
        self._arrays: list[NDArray[np.generic]] = []
        # By the `id` of each bias. One may be long, and many rows may share it.
        biases = {id(draw.sampling.logit_bias): draw.sampling.logit_bias for draw in draws}
        self._biases = {key: self._place_bias(bias) for key, bias in biases.items() if bias}
        self.structs = np.frombuffer(bytearray().join(map(self._pack, draws)), np.uint8)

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

    def _place(self, array: NDArray[np.generic]) -> int:
        self._arrays.append(array)
        return array.ctypes.data
