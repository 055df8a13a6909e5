"""Finds all that a model is loaded from, and the stored versions that a config pins."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from adapters.checkpoint.config import ADAPTER_CONFIG
from gateway.assets.find.bases import (
    base_of,
    bundled_base,
    do_without_base,
    warn_of_namesakes,
    warn_of_unused_files,
)
from gateway.assets.find.places import Found, locate_alone, split_revision
from gateway.assets.store.folders import list_files
from gateway.assets.store.manifest import Manifest
from gateway.assets.store.reading import Store
from gateway.assets.store.selection import Refused, is_adapter
from gateway.contract.errors import AssetError
from gateway.settings import ModelSettings, Settings

log = logging.getLogger(__name__)


def find_model(settings: Settings, model: ModelSettings, *, weights: bool = True) -> Path:
    """The model's own folder: for a LoRA, the adapter's."""
    return locate(settings, model, weights=weights).folder


def locate(settings: Settings, model: ModelSettings, *, weights: bool = True) -> Found:
    """What to load from, its sizes and small files checked. Never touches the network."""
    found = locate_alone(settings, model, weights=weights)
    found = replace(found, name=model.path, task=model.task)
    if (base := base_of(settings, model, found.folder)) is None:
        if (found.folder / ADAPTER_CONFIG).exists():
            log.warning(
                "%s holds a whole model and a LoRA adapter. The model is served, and the adapter "
                "is not merged: to have that, move it to a folder of its own.",
                found.folder,
            )
        return found
    try:
        bundled = bundled_base(settings, model, found, base, weights)
        found_base = bundled or locate_alone(settings, base, weights=weights)
    except AssetError as error:
        do_without_base(model, found.folder, weights, error)
        return found
    if is_adapter(list_files(found_base.folder)):
        raise Refused(
            f"The base of {model.name}, {base.path}, is an adapter too. Merge that one with PEFT, "
            "and name the result as `base` in the [[models]] entry."
        )
    if not (bundled or model.base):
        warn_of_namesakes(Store(settings), model, found_base.manifest)
    warn_of_unused_files(model, found.folder, found_base.folder)
    return replace(found, base=found_base)


def is_pinned_beside_plain(settings: Settings, manifest: Manifest) -> bool:
    """Whether the config pins this version, and also names its model with no revision."""
    named = [split_revision(model) for model in settings.models_and_drafters]
    revisions = [revision for name, revision in named if name == manifest.name]
    return None in revisions and any(manifest.is_revision(each) for each in revisions if each)


def pinned_versions(settings: Settings, name: str) -> dict[str, str]:
    """The ids of the stored versions of `name` that the config pins, each with a model's name."""
    store, pinned = Store(settings), {}
    for model in [*settings.models_and_drafters, *_configured_bases(settings)]:
        stored_as, revision = split_revision(model)
        if stored_as != name or revision is None:
            continue
        for version_id in store.version_ids(name):
            with suppress(AssetError):  # a damaged version must not stop its own removal
                if version_id == revision or store.manifest(name, version_id).is_revision(revision):
                    pinned[version_id] = model.name
                    break
    return pinned


def _configured_bases(settings: Settings) -> list[ModelSettings]:
    bases = []
    for model in (model for model in settings.models_and_drafters if model.has_files):
        with suppress(AssetError):  # an adapter that is not here pins nothing
            folder = locate_alone(settings, model, weights=False).folder
            if base := base_of(settings, model, folder):
                bases.append(base)
    return bases
