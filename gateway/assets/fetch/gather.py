"""Gets the wanted assets onto this machine, for `pull`, and ready to pack, for `bundle`."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import msgspec

from gateway.assets.fetch.pull import pull_model
from gateway.assets.fetch.pull_encoding import pull_encoding
from gateway.assets.fetch.wanted import Wanted
from gateway.assets.find import hub_cache
from gateway.assets.find.bases import base_of, bundled_base, do_without_base
from gateway.assets.find.encodings import Encodings, encoding_manifest
from gateway.assets.find.places import Found, is_hub_id, locate_alone, split_revision
from gateway.assets.importing import describe_model
from gateway.assets.store.bundle import Packed
from gateway.assets.store.folders import checked_files, list_files
from gateway.assets.store.manifest import BaseVersion
from gateway.assets.store.reading import Store
from gateway.assets.store.selection import LICENCE_FILE, Refused
from gateway.assets.store.streams import read_chunks
from gateway.contract.errors import AssetError
from gateway.settings import ModelSettings, Settings

log = logging.getLogger(__name__)
T = TypeVar("T")


def pull_all(wanted: Wanted, weights: bool, only_missing: bool) -> Iterator[str]:
    """Yields a line on each asset when it is ready.

    With `only_missing`, an optional encoding is fetched only along with something required.
    Otherwise one that cannot be had would cost a connection at every start.
    """
    settings, store = wanted.settings, Store(wanted.settings)
    before = store.index()
    for model, behind in _in_order(wanted.models):
        with_weights = weights and not model.upstream
        if only_missing or not is_hub_id(model):
            found = _find_or_pull(settings, model, with_weights, behind)
            yield f"{model.name} is in {found.folder}"
        else:
            manifest = pull_model(settings, model, with_weights, behind=behind)
            found = Found(store.folder(manifest), manifest)
            yield f"{manifest.label} is in {found.folder}"
        if gathered := _gather_base(settings, model, found, with_weights):
            base, found_base = gathered
            yield f"Its base, {base.path}, is in {found_base.folder}"

    here = Encodings(settings).available() if only_missing else []

    def pull(name: str) -> str:
        if name in here:
            return f"{name} is on this machine"
        if only_missing and name in wanted.optional_encodings and store.index() == before:
            raise AssetError(f"`inhouse pull {name}` fetches it.")
        return f"{name} is in {store.folder(pull_encoding(settings, name))}"

    yield from _each_encoding(wanted, pull)


def pack_all(wanted: Wanted, weights: bool) -> list[Packed]:
    settings = wanted.settings

    def pack_encoding(name: str) -> Packed:
        try:
            contents = Encodings(settings).contents(name)
        except AssetError:
            pull_encoding(settings, name)
            contents = Encodings(settings).contents(name)
        by_name = {file.name: data for file, data in contents.items()}
        return Packed(encoding_manifest(name, contents), lambda path: [by_name[path]])

    models = []
    for model, behind in _in_order(wanted.models):
        with_weights = weights and not model.upstream
        found = _find_or_pull(settings, model, with_weights, behind)
        models += _pack_with_base(settings, model, found, with_weights)
    return models + list(_each_encoding(wanted, pack_encoding))


def warn_of_licences(assets: list[Packed]) -> None:
    """A model's licence travels as its LICENSE file, and as the name that its card gives."""
    for manifest in dict.fromkeys(asset.manifest for asset in assets):
        has_file = any(LICENCE_FILE.fullmatch(file.path) for file in manifest.files)
        is_named = manifest.licence not in (None, "other", "unknown")
        if manifest.kind == "model" and not (has_file or is_named):
            log.warning(
                "%s has no licence: it has no LICENSE file, and no card of it names a known one. "
                "Get the terms from its publisher. In a model's folder, save them as LICENSE.",
                manifest.label,
            )


def _in_order(models: list[ModelSettings]) -> list[tuple[ModelSettings, bool]]:
    """Each model, and whether it is a pinned revision that goes behind the unpinned one.

    The unpinned come first, or they would be found as a pinned revision that was just pulled.
    """
    unpinned = [model for model in models if split_revision(model)[1] is None]
    pinned = sorted((model for model in models if model not in unpinned), key=lambda m: m.path)
    names = {split_revision(model)[0] for model in unpinned}
    return [(m, False) for m in unpinned] + [(m, split_revision(m)[0] in names) for m in pinned]


def _pack_with_base(
    settings: Settings, model: ModelSettings, found: Found, weights: bool
) -> list[Packed]:
    """Only a Hub id means the same on each machine. To any other base, an adapter is tied."""
    packed = _pack_model(model, found, weights)
    if (gathered := _gather_base(settings, model, found, weights)) is None:
        return [packed]
    base = _pack_model(*gathered, weights)
    # A base with no weights is not stored where the whole of it is, so a tie would dangle.
    is_tied = weights and base.manifest.source != f"hub:{base.manifest.name}"
    tie = BaseVersion(base.manifest.name, base.manifest.id) if is_tied else None
    manifest = packed.manifest.tied_to(tie)
    return [replace(packed, manifest=manifest), replace(base, is_pinned=base.is_pinned or is_tied)]


def _pack_model(model: ModelSettings, found: Found, weights: bool) -> Packed:
    """A folder or the Hub cache is packed from where it lies, with no copy in the store."""
    name, revision = split_revision(model)
    if found.manifest is None:
        manifest = describe_model(model, name, found.folder, weights)
        if revision and hub_cache.read_ref(hub_cache.repo_folder(name), revision):
            manifest = msgspec.structs.replace(manifest, ref=revision)  # main may name it too
    elif weights:
        manifest = found.manifest
    else:
        needed = checked_files(model, list_files(found.folder), weights)
        files = tuple(file for file in found.manifest.files if file.path in needed)
        manifest = msgspec.structs.replace(found.manifest, files=files)
    return Packed(manifest, lambda path: read_chunks(found.folder / path), revision is not None)


def _find_or_pull(settings: Settings, model: ModelSettings, weights: bool, behind: bool) -> Found:
    try:
        return locate_alone(settings, model, weights=weights)
    except AssetError as error:
        if isinstance(error, Refused) or not is_hub_id(model):
            raise
    pull_model(settings, model, weights, behind=behind)
    return locate_alone(settings, model, weights=weights)


def _gather_base(
    settings: Settings, model: ModelSettings, found: Found, weights: bool
) -> tuple[ModelSettings, Found] | None:
    """None unless it is an adapter. Others may use the base, so its name keeps its meaning."""
    if (base := base_of(settings, model, found.folder)) is None:
        return None
    is_pinned = split_revision(base)[1] is not None
    try:
        bundled = bundled_base(settings, model, found, base, weights)
        return base, bundled or _find_or_pull(settings, base, weights, behind=is_pinned)
    except AssetError as error:
        do_without_base(model, found.folder, weights, error)
        return None


def _each_encoding(wanted: Wanted, action: Callable[[str], T]) -> Iterator[T]:
    yield from map(action, wanted.encodings)
    for name in wanted.optional_encodings:
        try:
            yield action(name)
        except AssetError as error:
            log.warning("Going on without %s, which is optional. %s", name, error)
