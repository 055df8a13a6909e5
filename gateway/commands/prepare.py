"""`inhouse prepare`: the work of a quantised model's first load, with no server."""

from collections.abc import Iterator

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.recipe import is_embedder
from adapters.errors import LoadError, UnsuitedRunner
from adapters.options import CALIBRATED, LoadOptions
from adapters.runners.fused.cache import Cache
from adapters.runners.fused.native import Core
from adapters.runners.fused.preparation import CACHE_CURE, Preparation
from adapters.runners.fused.runner import decoder_library
from adapters.system.machine import format_size
from gateway.assets.find.models import find_model
from gateway.assets.store.streams import progress
from gateway.contract.errors import AssetError
from gateway.models.card import read_tokenizer
from gateway.models.needs import load_options
from gateway.models.quantising import cache_folder, passages_for
from gateway.settings import ModelSettings, Settings
from gateway.settings.errors import SettingsError


def prepare_all(settings: Settings) -> Iterator[str]:
    """Yields a line for each model that the server would quantise."""
    cache, entries = Cache(cache_folder(settings), settings.cache_size), []
    for model in (model for model in settings.models if not model.upstream):
        if model.quantize not in CALIBRATED:
            continue
        checkpoint = Checkpoint.read(find_model(settings, model))
        options = load_options(settings, model, checkpoint)
        if is_embedder(checkpoint):  # it is quantised in a moment, and not kept
            continue
        try:
            key, outcome = _prepare(model, checkpoint, options, cache)
        except UnsuitedRunner as reason:
            message = f"{model.name} cannot be quantised to {options.quantize}"
            raise LoadError(
                f"{message}: the fused runner cannot serve it, since {reason}."
            ) from reason
        entries.append(path := cache.path(key))
        size = format_size(path.stat().st_size)
        yield f"{model.name}: {options.quantize} {outcome}, {size} in {path}"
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


def _prepare(
    model: ModelSettings, checkpoint: Checkpoint, options: LoadOptions, cache: Cache
) -> tuple[str, str]:
    """The model's key in the cache, and what became of it."""
    core = Core(decoder_library(checkpoint, options), options.threads)
    passages = passages_for(model, read_tokenizer(model, checkpoint))
    preparation = Preparation(checkpoint, core, options.quantize, passages)
    key = preparation.key(cache)
    if cache.open(key):
        return key, "was ready"
    try:
        cache.check_writable()  # before the work, and not after it
        with progress(model.name, preparation.work, unit=" weights") as bar:
            weights = preparation.make(bar.update)
        cache.keep(key, weights)
    except OSError as error:
        raise AssetError(
            f"Cannot keep the quantised weights in {cache.folder}: {error.strerror or error}. "
            f"{CACHE_CURE}"
        ) from error
    return key, "is ready"
