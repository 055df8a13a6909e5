"""Whether a local model is served with its eyes. One that cannot be still serves text."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from adapters.checkpoint.config import Checkpoint
from adapters.errors import LoadError
from adapters.options import LoadOptions
from adapters.pictures import CACHE_BYTES
from adapters.text.tokenizers import Tokenizer
from adapters.vision.loading import has_tower, missing_files, read_sight, rules_out, tower_bytes
from gateway.generation.prompt.prompter import Prompter
from gateway.settings import ModelSettings
from gateway.settings.errors import SettingsError

if TYPE_CHECKING:
    from adapters.runners.footprint import Footprint

log = logging.getLogger(__name__)


def may_see(model: ModelSettings, checkpoint: Checkpoint, options: LoadOptions) -> bool:
    """As far as its settings and files tell. Its card has the last word."""
    if model.vision is False or not has_tower(checkpoint):
        return False
    return not (missing_files(checkpoint) or rules_out(checkpoint, options))


def with_tower(footprint: "Footprint", checkpoint: Checkpoint, options: LoadOptions) -> "Footprint":
    weights, scratch = tower_bytes(checkpoint, options, footprint.device)
    return replace(
        footprint,
        weights=footprint.weights + weights,
        scratch=footprint.scratch + scratch + CACHE_BYTES,
    )


def best_prompter(
    model: ModelSettings,
    tokenizer: Tokenizer,
    checkpoint: Checkpoint,
    window: int,
    options: LoadOptions,
) -> tuple[Prompter, str]:
    """One that takes images, if it can be had. If a vision model's cannot, a sentence says why."""
    why_blind = ""
    if not has_tower(checkpoint):
        if model.vision:
            raise SettingsError(f"{model.name} has no vision tower. Leave `vision` out.")
    elif model.vision is False:
        why_blind = "The operator has set `vision = false` for it."
    else:
        try:
            return _seeing_prompter(model, tokenizer, checkpoint, window, options), ""
        except LoadError as error:
            if model.vision:
                raise SettingsError(f"{model.name} cannot take images. {error}") from error
            log.warning("%s is served for text only. %s", model.name, error)
            why_blind = str(error).replace(str(checkpoint.base_folder), model.name)
    return Prompter(model, tokenizer, checkpoint, window), why_blind


def _seeing_prompter(
    model: ModelSettings,
    tokenizer: Tokenizer,
    checkpoint: Checkpoint,
    window: int,
    options: LoadOptions,
) -> Prompter:
    if missing := missing_files(checkpoint):
        raise LoadError(
            f"It is stored without {' and '.join(missing)}. Run `inhouse pull` for it again, or "
            "bundle and import it again, and restart the server."
        )
    if rules_out(checkpoint, options):
        raise LoadError(
            "Only the sequential runner can show it images. Leave out `runner`, `compile` and a "
            "`quantize` of int8 or int4."
        )
    if not tokenizer.has_template:
        raise LoadError("It has no chat template. Give it a `chat_template`.")
    return Prompter(model, tokenizer, checkpoint, window, read_sight(checkpoint, options))
