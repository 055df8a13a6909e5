"""The way in to a model's processor and tower. Importing this module imports no torch."""

from adapters.checkpoint import wrappers
from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.towers import has_tower, runs_whole
from adapters.errors import LoadError
from adapters.options import LoadOptions
from adapters.vision.files import missing_files
from adapters.vision.interface import Sight, Tower
from adapters.vision.memory import tower_bytes

__all__ = ["has_tower", "load_tower", "missing_files", "read_sight", "rules_out", "tower_bytes"]


def rules_out(checkpoint: Checkpoint, options: LoadOptions) -> bool:
    """Whether the options rule out `sequential`, and no other runner computes these images."""
    if options.runner in ("auto", "sequential") and not (options.is_calibrated or options.compile):
        return False
    from adapters.runners.slots import read_slot_rules  # and numpy

    has_own_code = options.trust_remote_code and checkpoint.config.get("auto_map")
    return bool(has_own_code) or read_slot_rules(checkpoint.config) is None


def read_sight(checkpoint: Checkpoint, options: LoadOptions) -> Sight:
    """Reads no weight. Raises LoadError where the model cannot be shown images."""
    from adapters.vision.sight import FamilySight
    from adapters.vision.whole import WholeSight

    folder, has_record = checkpoint.base_folder, wrappers.is_wrapper(checkpoint.config)
    if not (has_record or runs_whole(checkpoint, options)):
        raise LoadError(
            f"inhouse cannot show images to a model of type {checkpoint.config.get('model_type')}: "
            "it serves only transformers' own decoders that take an image within the prompt."
        )
    if missing := missing_files(checkpoint):
        raise LoadError(f"{folder} lacks {' and '.join(missing)}. Pull or import the model again.")
    try:
        return (FamilySight if has_record else WholeSight)(checkpoint, options)
    except LoadError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        raise LoadError(f"Cannot use the image processor in {folder}: {cause}") from error


def load_tower(checkpoint: Checkpoint, options: LoadOptions, device: str) -> Tower:
    from adapters.vision.tower import TorchTower
    from adapters.vision.whole import AbsentTower

    if not wrappers.is_wrapper(checkpoint.config):
        return AbsentTower()
    try:
        return TorchTower(checkpoint, options, device)
    except LoadError as error:
        raise LoadError(f"{error}\nSet `vision = false` to serve it for text only.") from error
