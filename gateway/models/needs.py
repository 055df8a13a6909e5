"""What a model asks of the ledger, worked out from its settings and files with no weight read."""

import logging
from collections.abc import Mapping
from dataclasses import fields, replace

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.purpose import purpose_of
from adapters.options import CALIBRATED, LoadOptions
from adapters.speech.files import foresee_whisper, text_window
from adapters.system.placement import free_memory
from adapters.system.threads import Threads
from gateway.models.drafter import Drafter, find_drafter
from gateway.models.ledger import Ledger, Need
from gateway.models.quantising import cache_folder
from gateway.models.vision import may_see, with_tower
from gateway.settings import ModelSettings, Settings

log = logging.getLogger(__name__)

UNSTATED_WINDOW = 4096
POOL_WINDOWS = 4  # a pool would like to hold this many, and at least the next many tokens
POOL_TOKENS = 32_768


def plan_memory(
    ledger: Ledger,
    settings: Settings,
    checkpoints: Mapping[str, Checkpoint],
    drafters: Mapping[str, Drafter],
) -> None:
    """Enter each model of `checkpoints` that will have weights here. The server and `doctor` do."""
    needs = {
        model.name: need_of(settings, model, checkpoints[model.name], drafters.get(model.name))
        for model in settings.models
        if model.name in checkpoints and not (model.upstream or settings.count_only)
    }
    ledger.plan(needs, free_memory)


def need_of(
    settings: Settings, model: ModelSettings, checkpoint: Checkpoint, drafter: Drafter | None
) -> Need:
    from adapters.runners.footprint import foresee  # and numpy, which counting does without

    options = load_options(settings, model, checkpoint)
    if purpose_of(checkpoint) == "transcribe":
        return Need(foresee_whisper(checkpoint, options), text_window(checkpoint), 0, None)
    footprint = foresee(checkpoint, options, generates=purpose_of(checkpoint) == "generate")
    if options.must_see:
        footprint = with_tower(footprint, checkpoint, options)
    if drafter:
        footprint = footprint.with_drafter(foresee(drafter.checkpoint, drafter.options, True))
    window = full_window(model, checkpoint)
    wanted_tokens = max(POOL_WINDOWS * window, POOL_TOKENS)
    if footprint.device.startswith("cuda") and settings.memory_budget is None:
        # A GPU's memory is there for nothing else, so it gets a window for every place.
        wanted_tokens = max(wanted_tokens, settings.limits.max_running * window)
    kv_memory = model.kv_memory if footprint.kv_bytes_per_token else None
    return Need(footprint, window, wanted_tokens, kv_memory)


def load_options(settings: Settings, model: ModelSettings, checkpoint: Checkpoint) -> LoadOptions:
    """With no passages yet: they need the tokenizer."""
    names = (field.name for field in fields(LoadOptions) if hasattr(model, field.name))
    options = LoadOptions(
        threads=Threads(settings.threads).count,
        cache_dir=cache_folder(settings),
        cache_size=settings.cache_size,
        **{name: getattr(model, name) for name in names},
    )
    if purpose_of(checkpoint) == "generate":
        return replace(options, must_see=may_see(model, checkpoint, options))
    # Its vectors are stored, so only its own entry quantises it, and nothing else undoes that.
    own = model.own
    if own.quantize not in CALIBRATED:
        return replace(options, quantize="none")
    device = "cpu" if own.device == "auto" else own.device
    return replace(
        options, quantize=own.quantize, device=device, runner=own.runner, compile=own.compile
    )


def drafter_of(settings: Settings, model: ModelSettings, checkpoint: Checkpoint) -> Drafter | None:
    return find_drafter(settings, model, checkpoint, load_options(settings, model, checkpoint))


def full_window(model: ModelSettings, checkpoint: Checkpoint) -> int:
    """Of a model that generates, if memory were no object."""
    return checkpoint.window_within(model.max_context) or UNSTATED_WINDOW


def warn_of_window(model: ModelSettings, checkpoint: Checkpoint) -> None:
    own, wanted = checkpoint.window, model.max_context
    if own is None and wanted is None:
        log.warning(
            "%s states no window; using %d. --max-context sets it.", model.name, UNSTATED_WINDOW
        )
    if own and wanted and wanted > own:
        log.warning("%s: its window is %d, and max_context cannot raise it.", model.name, own)
