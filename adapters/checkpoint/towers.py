"""Whether a checkpoint is a vision model, and how it is run. Importing this imports no torch.

A wrapper's tower runs apart from its text model. Any other vision model runs whole.
"""

import importlib.util
import re
from functools import cache
from pathlib import Path

from adapters.checkpoint import wrappers
from adapters.checkpoint.config import Checkpoint
from adapters.options import LoadOptions

FOR_IMAGES = re.compile(r"vision|visual|image|vqmodel|(^|\.)vit\.")  # in a tensor's name
# A prompt with slots is not how these take an image, or a token at a time is not how they answer.
OF_OTHER_DESIGNS = {"idefics", "mllama"}  # cross-attention
OF_OTHER_DESIGNS |= {"blip", "blip-2", "instructblip", "instructblipvideo", "git"}  # captioners
OF_OTHER_DESIGNS |= {"kosmos-2", "kosmos-2.5", "diffusion_gemma", "pi0", "pi05", "shieldgemma2"}


def has_tower(checkpoint: Checkpoint) -> bool:
    """A model that was tuned on text alone is often saved without its tower."""
    if checkpoint.config.get("model_type") not in _types_for("IMAGE_TEXT_TO_TEXT"):
        return False
    from adapters.checkpoint.header import read_tensors  # the selfcheck does without msgspec

    files = checkpoint.base_files
    if any(path.suffix != ".safetensors" for path in files):  # they cannot be looked into
        return bool(checkpoint.config.get("vision_config"))
    try:
        return any(FOR_IMAGES.search(name) for path in files for name in read_tensors(path)[1])
    except (OSError, ValueError):  # the load will say what is wrong with the file
        return False


def runs_whole(checkpoint: Checkpoint, options: LoadOptions) -> bool:
    """Whether transformers is to be handed its images along with the prompt."""
    config = checkpoint.config
    if wrappers.is_wrapper(config) or config.get("model_type") in OF_OTHER_DESIGNS:
        return False
    if options.trust_remote_code and config.get("auto_map"):  # its own code runs it
        return False
    if checkpoint.is_encoder_decoder or checkpoint.text_config.get("is_encoder_decoder"):
        return False
    if not options.must_see and config.get("model_type") in _types_for("CAUSAL_LM"):
        return False  # transformers can load its text model alone
    return has_tower(checkpoint)


@cache
def _types_for(task: str) -> frozenset[str]:
    """transformers' table is read as text, since importing it imports torch."""
    spec = importlib.util.find_spec("transformers")
    assert spec is not None and spec.origin is not None
    source = Path(spec.origin).parent / "models" / "auto" / "modeling_auto.py"
    pattern = rf"^MODEL_FOR_{task}_MAPPING_NAMES = (.+?)^\)"
    table = re.search(pattern, source.read_text("utf-8"), re.M | re.S)
    assert table is not None
    return frozenset(re.findall(r'\(\s*"([\w.-]+)",', table[1]))
