"""Adds up the vectors of each input's windows, so that none has to be kept."""

from collections.abc import Sequence

import numpy as np

from gateway.contract.errors import GenerationFailed
from gateway.embedding.pieces import Window


class Means:
    def __init__(self, num_inputs: int, dimensions: int) -> None:
        self._sums = np.zeros((num_inputs, dimensions), np.float32)
        self._weights = np.zeros(num_inputs, np.float32)

    def add(self, windows: Sequence[Window], vectors: Sequence[bytes]) -> None:
        for window, vector in zip(windows, vectors, strict=True):
            numbers = np.frombuffer(vector, "<f4", count=self._sums.shape[1])
            self._sums[window.input_index] += numbers * np.float32(window.weight)
            self._weights[window.input_index] += window.weight

    def finish(self, normalize: bool) -> list[bytes]:
        """A little-endian float32 vector an input."""
        if not np.isfinite(self._sums).all():
            raise GenerationFailed(
                "The model's vectors are not numbers (NaN). Some models overflow in float16: "
                "serve this one with --dtype float32."
            )
        means = self._sums / self._weights[:, None]
        if normalize:
            means /= np.linalg.norm(means, axis=1, keepdims=True).clip(1e-12)
        return [mean.tobytes() for mean in means.astype("<f4", copy=False)]
