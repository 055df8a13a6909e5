"""Loads transformers' processor of a model: in its Pillow form, and for images alone."""

from typing import Any

import PIL.Image
import transformers
from transformers.models.auto import processing_auto
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from adapters.checkpoint.config import Checkpoint, read_json
from adapters.errors import LoadError
from adapters.media.image import Pixels
from adapters.vision.files import PROCESSOR, image_settings, processor_folder
from adapters.vision.pixtral import PillowPixtralProcessor

USUAL_PROCESSORS = processing_auto.PROCESSOR_MAPPING_NAMES  # type: ignore[attr-defined]
STAND_INS = {
    # SmolVLM's writes an image just as this does, but wants num2words for its videos.
    "SmolVLMProcessor": transformers.Idefics3Processor,
    "PixtralProcessor": PillowPixtralProcessor,
}


class Unused(dict[str, Any]):
    """In place of the parts for video and sound, which need further packages.

    A processor reads their settings as it starts, and writes them to its log as JSON.
    """

    def __getattr__(self, name: str) -> None:
        if name.startswith("_"):
            raise AttributeError(name)


def load_processor(checkpoint: Checkpoint) -> Any:
    folder = processor_folder(checkpoint)
    settings = image_settings(folder)
    name = (settings | read_json(folder / PROCESSOR)).get("processor_class")
    name = name or USUAL_PROCESSORS[checkpoint.config["model_type"]]
    own: Any = STAND_INS.get(name) or getattr(transformers, name)

    parts: dict[str, Any] = {
        part: Unused() for part in own.get_attributes() if "tokenizer" not in part
    }
    parts["image_processor"] = _load_image_processor(checkpoint, settings)
    unchecked = {"check_argument_for_proper_class": lambda *_: None, "__module__": own.__module__}
    lenient: Any = type(own.__name__, (own,), unchecked)
    return lenient.from_pretrained(folder, local_files_only=True, trust_remote_code=False, **parts)


def _load_image_processor(checkpoint: Checkpoint, settings: dict[str, Any]) -> Any:
    folder = processor_folder(checkpoint)
    if checkpoint.config["model_type"] == "gemma4_unified":
        # Its own has no Pillow form. It is Gemma 4's, with each 3 x 3 patches joined into one.
        side = settings.get("patch_size", 16) * settings.get("pooling_kernel_size", 3)
        joined = settings | {"patch_size": side, "pooling_kernel_size": 1}
        return transformers.Gemma4ImageProcessorPil.from_dict(joined)
    try:
        return AutoImageProcessor.from_pretrained(
            folder, backend="pil", local_files_only=True, trust_remote_code=False
        )
    except (ImportError, ValueError) as error:
        if "torchvision" not in str(error).lower():
            raise
        raise LoadError(
            f"The image processor in {folder} needs torchvision. Install the release of it that "
            "matches your torch."
        ) from error


def to_pillow(pixels: Pixels) -> PIL.Image.Image:
    return PIL.Image.frombytes("RGB", (pixels.width, pixels.height), pixels.rgb)
