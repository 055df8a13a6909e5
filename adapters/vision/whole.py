"""The `Sight` and `Tower` of a vision model that has no record, and so runs whole."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import PIL.Image
import torch

from adapters.checkpoint.config import Checkpoint
from adapters.errors import AdapterError, LoadError, MediaError
from adapters.media.image import Detail, Pixels
from adapters.options import LoadOptions
from adapters.pictures import Features, Layout, Picture
from adapters.runners.hf import classes
from adapters.runners.hf.whole import Unencoded
from adapters.vision.processors import load_processor, to_pillow
from adapters.vision.sight import KEPT_LAYOUTS

TRIAL_SIZES = ((96, 64), (64, 160), (64, 64))
TRIAL_PROMPT = "Compare\n{}{} with {}."
NOT_OF_IMAGES = {"input_ids", "attention_mask", "labels", "text_replacement_offsets"}


class WholeSight:
    """It knows nothing of the model, and so asks the processor about a blank image of each size."""

    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        config = classes.load_config(checkpoint, options)
        self._processor = load_processor(checkpoint)
        self._lock = threading.Lock()  # a processor changes its tokenizer's settings as it goes
        self._kept_layout = lru_cache(KEPT_LAYOUTS)(self._lay_out)
        self.placeholder: str = self._processor.image_token
        stated = getattr(config, "image_token_id", None)
        self.slot_id: int = stated or self._processor.image_token_id
        self._token_types = self._learn_token_types()
        if not self._passes_trial():
            raise LoadError(
                f"inhouse cannot show images to a model of type {config.model_type}: its processor "
                "changes more of a prompt than each image's own place."
            )

    def layout(self, width: int, height: int, detail: Detail) -> Layout:
        return self._kept_layout(width, height)

    def prepare(self, pixels: Pixels, detail: Detail) -> Unencoded:
        return Unencoded(pixels, self._tensors)

    def _lay_out(self, width: int, height: int) -> Layout:
        refusal = f"is {width} x {height} pixels, which this model cannot take"
        try:
            made = self._process(self.placeholder, [_blank((width, height))])
        except (ValueError, ArithmeticError, IndexError) as error:
            raise MediaError(f"{refusal} ({error})") from error
        if not (num_slots := int((made["input_ids"] == self.slot_id).sum())):
            raise MediaError(refusal)
        return Layout(made["text_replacement_offsets"][0][0]["replacement"], num_slots)

    def _tensors(self, prompt: Sequence[int], pictures: Sequence[Picture]) -> dict[str, Any]:
        """All that the model takes beside the prompt's ids."""
        images = [to_pillow(_unencoded(picture).pixels) for picture in pictures]
        made = self._process(self.placeholder * len(images), images)
        written = [places["replacement"] for places in made["text_replacement_offsets"][0]]
        if written != [picture.layout.text for picture in pictures]:
            raise AdapterError("This model cannot take these images together. Send one at a time.")
        tensors = {name: value for name, value in made.items() if name not in NOT_OF_IMAGES}
        return tensors | self._types_of(prompt)

    def _process(self, text: str, images: list[PIL.Image.Image]) -> Any:
        with self._lock:
            return self._processor(
                text=[text],
                images=images,
                add_special_tokens=False,
                return_tensors="pt",
                return_text_replacement_offsets=True,
            )

    def _learn_token_types(self) -> dict[str, dict[int, int]]:
        """Some models take a type for each token, such as 1 for a slot. By name, and then by id."""
        placeholders = self._processor.all_special_multimodal_tokens
        markers = (t for t in self._processor.tokenizer.get_added_vocab() if t not in placeholders)
        made = self._process(self.placeholder + "".join(markers), [_blank(TRIAL_SIZES[0])])
        ids = made["input_ids"][0].tolist()
        names = (name for name in made if name.endswith("type_ids"))
        return {name: dict(zip(ids, made[name][0].tolist(), strict=True)) for name in names}

    def _types_of(self, prompt: Sequence[int]) -> dict[str, torch.Tensor]:
        return {
            name: torch.tensor([[by_id.get(token, 0) for token in prompt]])
            for name, by_id in self._token_types.items()
        }

    def _passes_trial(self) -> bool:
        """Whether a prompt that we put together is the one that the processor would make."""
        text = TRIAL_PROMPT.format(*(self._lay_out(*size).text for size in TRIAL_SIZES))
        ids = self._processor.tokenizer.encode(text, add_special_tokens=False)
        ours = {"input_ids": torch.tensor([ids]), **self._types_of(ids)}

        text = TRIAL_PROMPT.format(*[self.placeholder] * len(TRIAL_SIZES))
        own = self._process(text, [_blank(size) for size in TRIAL_SIZES])
        # Any other tensor with a row for each token would be for another prompt than the user's.
        by_token = {
            name
            for name, value in own.items()
            if isinstance(value, torch.Tensor) and value.shape[:2] == own["input_ids"].shape
        }
        return by_token - NOT_OF_IMAGES <= set(ours) and all(
            own[name].tolist() == value.tolist() for name, value in ours.items()
        )


class AbsentTower:
    """The real one is a part of the runner's model."""

    def encode(self, prepared: Unencoded, pause: Callable[[], None]) -> Features:
        return prepared


def _blank(size: tuple[int, int]) -> PIL.Image.Image:
    return PIL.Image.new("RGB", size)


def _unencoded(picture: Picture) -> Unencoded:
    assert isinstance(picture.features, Unencoded)
    return picture.features
