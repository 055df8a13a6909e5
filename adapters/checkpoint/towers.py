"""Whether a checkpoint is a vision model, and how it is run. Importing this imports no torch.

A wrapper's tower runs apart from its text model. Any other vision model runs whole.
"""

import importlib.util
import re
from functools import cache
from pathlib import Path

from adapters.checkpoint import wrappers
from adapters.checkpoint.config import Checkpoint

TABLE = re.compile(r"^MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES = (.+?)^\)", re.M | re.S)
FOR_IMAGES = re.compile(r"vision|visual|image|vqmodel|(^|\.)vit\.")  # in a tensor's name
# Their text attends to an image from outside the prompt, at each step.
CROSS_ATTENDING = ("idefics", "mllama")


def has_tower(checkpoint: Checkpoint) -> bool:
    """A model that was tuned on text alone is often saved without its tower."""
    from adapters.checkpoint.header import read_tensors  # the selfcheck does without msgspec

    if checkpoint.config.get("model_type") not in _vision_types():
        return False
    files = checkpoint.base_files
    if any(path.suffix != ".safetensors" for path in files):  # they cannot be looked into
        return bool(checkpoint.config.get("vision_config"))
    try:
        return any(FOR_IMAGES.search(name) for path in files for name in read_tensors(path)[1])
    except (OSError, ValueError):  # the load will say what is wrong with the file
        return False


def runs_whole(checkpoint: Checkpoint) -> bool:
    """Whether transformers is to be handed its images along with the prompt."""
    config = checkpoint.config
    if wrappers.is_wrapper(config) or config.get("model_type") in CROSS_ATTENDING:
        return False
    return not checkpoint.text_config.get("is_encoder_decoder") and has_tower(checkpoint)


@cache
def _vision_types() -> frozenset[str]:
    """transformers' table is read as text, since importing it imports torch."""
    spec = importlib.util.find_spec("transformers")
    assert spec is not None and spec.origin is not None
    source = Path(spec.origin).parent / "models" / "auto" / "modeling_auto.py"
    table = TABLE.search(source.read_text("utf-8"))
    assert table is not None
    return frozenset(re.findall(r'\(\s*"([\w.-]+)",', table[1]))
