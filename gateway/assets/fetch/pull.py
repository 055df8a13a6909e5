"""Brings a model from the Hub into the store, downloading only what this machine lacks."""

import logging
from contextlib import suppress
from pathlib import Path

from gateway.assets.fetch.hub import HubFile, HubModel
from gateway.assets.fetch.network import Unreachable
from gateway.assets.find import hub_cache
from gateway.assets.find.models import is_pinned_beside_plain
from gateway.assets.find.places import split_revision
from gateway.assets.importing import add_behind
from gateway.assets.store.change import changing, link_or_copy
from gateway.assets.store.folders import checked_files, list_files
from gateway.assets.store.manifest import Manifest, check_path, describe_file, is_commit_prefix
from gateway.assets.store.reading import Store
from gateway.assets.store.selection import has_weights, select_files
from gateway.assets.store.streams import counted, progress, read_chunks, write_file
from gateway.contract.errors import AssetError
from gateway.settings import ModelSettings, Settings

log = logging.getLogger(__name__)


def pull_model(
    settings: Settings, model: ModelSettings, weights: bool = True, *, behind: bool = False
) -> Manifest:
    """`model.path` is a Hub id. Returns the version, now in use or `behind` the one that is."""
    store, (name, revision) = Store(settings), split_revision(model)
    try:
        hub = HubModel(name, revision)
    except Unreachable as error:
        raise Unreachable(
            f"{error} HF_ENDPOINT names a mirror of the Hub. With no network here, run "
            "`inhouse bundle` on a connected machine and `inhouse import` on this one."
        ) from error

    def read(path: str) -> bytes:
        copy = _local_copy(store, name, hub.files[path])
        return hub.read(path) if copy is None else copy.read_bytes()

    files = [hub.files[path] for path in select_files(model, hub.files, read, weights)]
    partial = store.home / "partial"
    with changing(store) as change:
        current = _current(store, name)
        if not weights and current is not None and has_weights(f.path for f in current.files):
            log.info("The store has the whole of %s, with its tokenizer. Keeping that.", name)
            return current

        copies = {file.path: _local_copy(store, name, file) for file in files}
        to_write = [file for file in files if not _is_in_store(store, copies[file.path])]
        resumed = sum(path.stat().st_size for f in to_write for path in partial.glob(f.id))
        change.require_space(sum(file.size for file in to_write) - resumed)
        folder = change.new_folder()
        with progress(name, sum(file.size for file in files)) as bar:
            for file in files:
                check_path(file.path)
                if (source := copies[file.path]) is None:
                    partial.mkdir(exist_ok=True)  # outlives this run, so that the next resumes
                    hub.download(file, partial / file.id, bar)
                    link_or_copy(partial / file.id, folder, file.path)
                elif _is_in_store(store, source):
                    link_or_copy(source, folder, file.path)
                    bar.update(file.size)
                else:
                    write_file(folder, file.path, counted(read_chunks(source), bar))
        checked_files(model, list_files(folder), weights)

        ref: str | None = revision or "main"
        if revision is not None and is_commit_prefix(revision, hub.commit):
            ref = current.ref if current is not None and current.revision == hub.commit else None
        manifest = Manifest(
            kind="model",
            name=name,
            source=f"hub:{name}",
            revision=hub.commit,
            ref=ref,
            licence=None if hub.licence is None else str(hub.licence),
            files=tuple(describe_file(f.path, read_chunks(folder / f.path)) for f in files),
        )
        if current is not None and current.base and current.revision == hub.commit:
            manifest = manifest.tied_to(current.base)
        if behind or (revision and is_pinned_beside_plain(settings, manifest)):
            add_behind(change, settings, manifest, folder)
        else:
            change.add(manifest, folder)
    for file in files:
        with suppress(OSError):
            (partial / file.id).unlink()
    return manifest


def _current(store: Store, name: str) -> Manifest | None:
    with suppress(AssetError):  # a damaged manifest is one thing that pulling repairs
        return store.find(name)
    return None


def _local_copy(store: Store, name: str, file: HubFile) -> Path | None:
    """A sound copy from any stored version of the model, or from the Hub cache."""
    repo = hub_cache.repo_folder(name)
    folders = [store.versions_folder / id_ / "files" for id_ in store.version_ids(name)]
    folders += sorted(repo.glob("snapshots/*"))
    return next((path / file.path for path in folders if file.matches(path / file.path)), None)


def _is_in_store(store: Store, path: Path | None) -> bool:
    return path is not None and path.is_relative_to(store.versions_folder)
