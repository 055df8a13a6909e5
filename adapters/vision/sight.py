"""The `Sight` of a family that has a record."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from numpy.typing import NDArray

from adapters.checkpoint.config import Checkpoint
from adapters.errors import LoadError, MediaError
from adapters.media.image import Detail, Pixels
from adapters.options import LoadOptions
from adapters.pictures import Layout
from adapters.runners.hf import classes
from adapters.vision.families import FAMILIES, Named, Viewing
from adapters.vision.processors import load_processor, to_pillow

MAX_INDIVISIBLE = 576  # slots, which must all be in one step
KEPT_LAYOUTS = 256


@dataclass(frozen=True)
class Patches:
    """An image as its tower takes it."""

    inputs: dict[str, NDArray[Any]]
    num_slots: int


class FamilySight:
    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        config = classes.load_config(checkpoint, options)
        self._family = FAMILIES[config.model_type]
        self._processor = load_processor(checkpoint)
        self._is_indivisible = self._family.is_indivisible(config.get_text_config())
        self.placeholder: str = self._processor.image_token
        self.slot_id: int = config.image_token_id
        self._slot = self._processor.tokenizer.convert_ids_to_tokens(self.slot_id)
        self._kept_layout = lru_cache(KEPT_LAYOUTS)(self._lay_out)
        self._check(checkpoint)

    def layout(self, width: int, height: int, detail: Detail) -> Layout:
        return self._kept_layout(width, height, detail)

    def prepare(self, pixels: Pixels, detail: Detail) -> Patches:
        layout = self.layout(pixels.width, pixels.height, detail)
        made = self._processor.image_processor(
            [to_pillow(pixels)], return_tensors="np", **self._options(detail)
        )
        assert self._describe(made) == layout, "a family's `measure` differs from its processor"
        return Patches({name: made[name] for name in self._family.inputs}, layout.num_slots)

    def _options(self, detail: Detail) -> Named:
        return self._family.options(Viewing(self._processor, detail, self._is_indivisible))

    def _lay_out(self, width: int, height: int, detail: Detail) -> Layout:
        try:
            measured = self._family.measure(self._processor, self._options(detail), width, height)
        except ValueError as error:
            raise MediaError(
                f"is {width} x {height} pixels, which this model cannot take ({error})"
            ) from error
        return self._describe(measured)

    def _describe(self, measured: Named) -> Layout:
        text = self._processor.replace_image_token(measured, 0)
        grid = None
        if "image_grid_thw" in measured:
            _, rows, columns = measured["image_grid_thw"][0].tolist()
            merged = self._processor.image_processor.merge_size
            grid = rows // merged, columns // merged
        return Layout(text, text.count(self._slot), grid, self._is_indivisible)

    def _check(self, checkpoint: Checkpoint) -> None:
        """Files that do not belong together should stop the start, and not each request."""
        folder = checkpoint.base_folder
        num_slots = self.layout(640, 480, "high").num_slots if self._slot else 0
        if not num_slots:
            raise LoadError(
                f"The processor in {folder} does not write token {self.slot_id}, which the config "
                "names for images. Pull or import the model again."
            )
        if self._is_indivisible and num_slots > MAX_INDIVISIBLE:
            raise LoadError(
                f"An image takes {num_slots} tokens that all attend to each other in {folder}, "
                f"and at most {MAX_INDIVISIBLE} can."
            )
