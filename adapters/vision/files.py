"""Where a model's processor keeps its settings. Importing this module imports no torch."""

from pathlib import Path
from typing import Any

from adapters.checkpoint.config import Checkpoint, read_json

# Newer models nest the second in the first.
PROCESSOR, IMAGE_PROCESSOR = "processor_config.json", "preprocessor_config.json"


def processor_folder(checkpoint: Checkpoint) -> Path:
    """A LoRA may bring settings of its own, along with its tokenizer."""
    return checkpoint.folder if image_settings(checkpoint.folder) else checkpoint.base_folder


def image_settings(folder: Path) -> dict[str, Any]:
    nested = read_json(folder / PROCESSOR).get("image_processor")
    return dict(nested or read_json(folder / IMAGE_PROCESSOR))


def missing_files(checkpoint: Checkpoint) -> list[str]:
    """Empty if it has all that it needs. If not, the model may well have only one of these."""
    folder = processor_folder(checkpoint)
    if image_settings(folder):
        return []
    absent = [name for name in (IMAGE_PROCESSOR, PROCESSOR) if not (folder / name).exists()]
    return absent or [IMAGE_PROCESSOR]
