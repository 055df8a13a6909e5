"""What the gateway asks of a model that can see. Importing this module imports no torch."""

from collections.abc import Callable
from typing import Any, Protocol

from adapters.media.image import Detail, Pixels
from adapters.pictures import Features, Layout


class Sight(Protocol):
    """The model's processor. It has no weights. Its methods block, on any thread."""

    placeholder: str  # the token that a template writes for an image, and that `Layout.text` ousts
    slot_id: int  # of the tokens that are filled with features

    def layout(self, width: int, height: int, detail: Detail) -> Layout:
        """Raises MediaError for a shape that the model cannot take."""

    def prepare(self, pixels: Pixels, detail: Detail) -> Any:
        """Resized, cut and normalised, for `Tower.encode`."""


class Tower(Protocol):
    """The weights that only images pass through. Only the device's thread calls it."""

    def encode(self, prepared: Any, pause: Callable[[], None]) -> Features:
        """It calls `pause` at least once a layer. That lets other models run, and may raise."""
