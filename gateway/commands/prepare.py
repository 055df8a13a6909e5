"""`inhouse prepare`: the work of a quantised model's first load, with no server."""

from collections.abc import Iterator
from dataclasses import replace

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.purpose import purpose_of
from adapters.errors import LoadError, UnsuitedRunner
from adapters.options import CALIBRATED, LoadOptions
from adapters.runners.fused.cache import Cache
from adapters.runners.fused.native import Core
from adapters.runners.fused.preparation import CACHE_CURE, Preparation
from adapters.runners.fused.runner import decoder_library
from adapters.system.machine import format_size
from gateway.assets.find.models import locate
from gateway.assets.store.streams import progress
from gateway.contract.errors import AssetError
from gateway.models.card import read_tokenizer
from gateway.models.needs import drafter_of, load_options
from gateway.models.quantising import cache_folder, passages_for
from gateway.settings import Settings
from gateway.settings.errors import SettingsError


def prepare_all(settings: Settings) -> Iterator[str]:
    """Yields a line for each model that the server would quantise."""
    cache, entries = Cache(cache_folder(settings), settings.cache_size), []
    for name, checkpoint, options in _to_quantise(settings):
        try:
            key, outcome = _prepare(name, checkpoint, options, cache)
        except UnsuitedRunner as reason:
            message = f"{name} cannot be quantised to {options.quantize}"
            raise LoadError(
                f"{message}: the fused runner cannot serve it, since {reason}."
            ) from reason
        entries.append(path := cache.path(key))
        size = format_size(path.stat().st_size)
        yield f"{name}: {options.quantize} {outcome}, {size} in {path}"
    if not entries:
        raise SettingsError(
            "There is nothing to prepare, since no chat model is set to int8 or int4. "
            "Add --quantize int8, as you would for `inhouse serve`."
        )
    if not all(path.exists() for path in entries):
        raise SettingsError(
            f"The models do not fit cache_size ({format_size(settings.cache_size)}) together, so "
            "later ones took the place of earlier ones. Raise it."
        )


def _to_quantise(settings: Settings) -> Iterator[tuple[str, Checkpoint, LoadOptions]]:
    """Chat models and their drafters. An encoder is quantised in a moment, and is not kept."""
    for model in settings.models:
        if model.upstream or not (model.quantize in CALIBRATED or model.drafter):
            continue
        checkpoint = locate(settings, model).read_checkpoint()
        if purpose_of(checkpoint) != "generate":
            continue
        tokenizer = read_tokenizer(model, checkpoint)
        wanted = [(model.name, checkpoint, load_options(settings, model, checkpoint))]
        if drafter := drafter_of(settings, model, checkpoint):
            drafter.check_vocabulary(tokenizer)
            wanted.append((drafter.settings.name, drafter.checkpoint, drafter.options))
        for name, files, options in wanted:
            if options.is_calibrated:
                yield name, files, replace(options, passages=passages_for(model, tokenizer))


def _prepare(
    name: str, checkpoint: Checkpoint, options: LoadOptions, cache: Cache
) -> tuple[str, str]:
    """The model's key in the cache, and what became of it."""
    core = Core(decoder_library(checkpoint, options), options.threads)
    preparation = Preparation(checkpoint, core, options.quantize, options.passages)
    key = preparation.key(cache)
    if cache.open(key):
        return key, "was ready"
    try:
        cache.check_writable()  # before the work, and not after it
        with progress(name, preparation.work, unit=" weights") as bar:
            weights = preparation.make(bar.update)
        cache.keep(key, weights)
    except OSError as error:
        raise AssetError(
            f"Cannot keep the quantised weights in {cache.folder}: {error.strerror or error}. "
            f"{CACHE_CURE}"
        ) from error
    return key, "is ready"
