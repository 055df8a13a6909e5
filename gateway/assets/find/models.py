"""Finds a model on this machine: as a folder, then in the store, then in the Hub cache."""

import logging
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from adapters.checkpoint.config import ADAPTER_CONFIG, Checkpoint, read_json
from gateway.assets.find import hub_cache
from gateway.assets.find.bases import base_of, do_without_base, has_tokenizer
from gateway.assets.store.folders import checked_files, list_files
from gateway.assets.store.manifest import Manifest
from gateway.assets.store.reading import Store
from gateway.assets.store.selection import Refused, gguf_refusal, has_weights, is_adapter
from gateway.contract.errors import AssetError
from gateway.settings import ModelSettings, Settings

log = logging.getLogger(__name__)
HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\S+)?", re.ASCII)
SMALL_FILE = 40_000_000  # hashed at every start; the largest tokenizers fit


@dataclass(frozen=True)
class Found:
    folder: Path
    manifest: Manifest | None = None  # only the store has one
    base: "Found | None" = None  # of a LoRA adapter

    @property
    def parts(self) -> list["Found"]:
        return [self, self.base] if self.base else [self]

    def read_checkpoint(self) -> Checkpoint:
        return Checkpoint.read(self.folder, self.base.folder if self.base else None)


def find_model(settings: Settings, model: ModelSettings, *, weights: bool = True) -> Path:
    """The model's own folder: for a LoRA, the adapter's."""
    return locate(settings, model, weights=weights).folder


def locate(settings: Settings, model: ModelSettings, *, weights: bool = True) -> Found:
    """What to load from, its sizes and small files checked. Never touches the network."""
    found = locate_alone(settings, model, weights=weights)
    if (base := base_of(settings, model, found.folder)) is None:
        if (found.folder / ADAPTER_CONFIG).exists():
            log.warning(
                "%s holds a whole model and a LoRA adapter. The model is served, and the adapter "
                "is not merged: to have that, move it to a folder of its own.",
                found.folder,
            )
        return found
    try:
        found_base = bundled_base(settings, model, found, base, weights)
        found_base = found_base or locate_alone(settings, base, weights=weights)
    except AssetError as error:
        do_without_base(model, found.folder, weights, error)
        return found
    if is_adapter(list_files(found_base.folder)):
        raise Refused(
            f"The base of {model.name}, {base.path}, is an adapter too. Merge that one with PEFT, "
            "and name the result as `base` in the [[models]] entry."
        )
    _warn_of_unused_files(model, found.folder, found_base.folder)
    return replace(found, base=found_base)


def bundled_base(
    settings: Settings, model: ModelSettings, adapter: Found, base: ModelSettings, weights: bool
) -> Found | None:
    """The version that the adapter came with, unless it has none or its entry names another.

    What the adapter calls its base, such as ./out/final, may be any model on this machine.
    """
    if not (adapter.manifest and (tie := adapter.manifest.base)):
        return None
    if model.base:
        is_same_name = tie.name in (base.path, base.name) and "@" not in base.path
        if os.path.isdir(base.path) or (is_hub_id(base) and not is_same_name):  # noqa: PTH112
            return None
        log.info("There is no folder %s, so %s has its bundle's base.", base.path, model.name)
    store = Store(settings)
    if tie.id not in store.version_ids(tie.name):
        raise AssetError(
            f"It came with {tie.name}@{tie.id}, which has left the store. Import its bundle again."
        )
    return _in_store(store, store.manifest(tie.name, tie.id), base, weights)


def _in_store(store: Store, manifest: Manifest, model: ModelSettings, weights: bool) -> Found:
    store.verify(manifest, hash_up_to=SMALL_FILE)
    checked_files(model, list_files(store.folder(manifest)), weights)
    return Found(store.folder(manifest), manifest)


def _warn_of_unused_files(model: ModelSettings, adapter: Path, base: Path) -> None:
    """The config is the base's. A tokenizer and its template come from one folder."""
    if read_json(adapter / "config.json") not in ({}, read_json(base / "config.json")):
        log.warning(
            "%s has a config.json that differs from its base's, and the base's is used. To use "
            "its own, merge it with PEFT and serve the result.",
            adapter,
        )
    in_settings = "chat_template" in read_json(adapter / "tokenizer_config.json")
    has_template = in_settings or any(adapter.glob("chat_template.*"))
    if has_template and not (model.chat_template or has_tokenizer(adapter)):
        log.warning(
            "%s has a chat template and no tokenizer, so its base's template is used. To use its "
            "own, give that as `chat_template` in its [[models]] entry.",
            adapter,
        )


def locate_alone(settings: Settings, model: ModelSettings, *, weights: bool = True) -> Found:
    """As `locate`, but an adapter's base is not looked for."""
    folder, store = Path(model.path).absolute(), Store(settings)
    if os.path.isdir(folder):  # noqa: PTH112 (false, not an error, where it cannot be searched)
        if (folder / "snapshots").is_dir():  # one model's folder from a Hub cache
            folder = hub_cache.find_snapshot(folder) or folder
        checked_files(model, list_files(folder), weights)
        return Found(folder)
    if os.path.isfile(folder):  # noqa: PTH113
        if folder.suffix.lower() == ".gguf":
            raise gguf_refusal(folder)
        raise Refused(f"{folder} is a file. Name the model's folder, or `inhouse import` a bundle.")

    name, revision = split_revision(model)
    manifest = store.find(name, revision)
    if manifest is not None and manifest.kind == "encoding":
        raise Refused(f"{name} is an encoding, not a model. For GPT-2, use openai-community/gpt2.")

    def is_enough(stored: Manifest) -> bool:
        return not weights or has_weights(file.path for file in stored.files)

    def from_store(stored: Manifest) -> Found:
        if not is_hub_id(model) or stored.name != name:
            log.info("There is no folder %s, so %s comes from the store.", folder, stored.name)
        return _in_store(store, stored, model, weights)

    if manifest is not None and is_enough(manifest):
        return from_store(manifest)

    places = [f"the folder {folder}", f"the store in {store.home}"]
    if manifest is not None:
        places[1] += ", which has only its tokenizer"
    elif store.version_ids(name):
        places[1] += ", which has other revisions"
    if not is_hub_id(model):
        command = f"inhouse import FOLDER --name {shlex.quote(name)}"
        raise _missing(model, places, f"Correct the path, or store the model with `{command}`.")

    places.append(f"the Hub cache in {hub_cache.cache_folder()}")
    if snapshot := hub_cache.find_snapshot(hub_cache.repo_folder(name), revision):
        try:
            checked_files(model, list_files(snapshot), weights)
        except Refused:
            raise
        except AssetError as error:
            places[2] += f", whose copy cannot be used: {error}"
        else:
            return Found(snapshot)
    # A relative folder, such as models/ft, reads as a Hub id on a machine that lacks it.
    named = store.find(model.name) if revision is None else None
    if named is not None and named.source == "folder" and is_enough(named):
        return from_store(named)
    command = f"inhouse pull {'' if weights else '--tokenizer-only '}{shlex.quote(model.path)}"
    raise _missing(
        model,
        places,
        f"Fetch it with `{command}`. With no network here, run `inhouse bundle` on a connected "
        "machine and `inhouse import` on this one.",
    )


def is_hub_id(model: ModelSettings) -> bool:
    return HUB_ID.fullmatch(model.path) is not None and not os.path.exists(model.path)  # noqa: PTH110


def split_revision(model: ModelSettings) -> tuple[str, str | None]:
    """The name that the store knows the model by, and the revision asked for, if any."""
    if not is_hub_id(model):
        return model.name, None
    name, _, revision = model.path.partition("@")
    return name, revision or None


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


def _missing(model: ModelSettings, places: list[str], cure: str) -> AssetError:
    looked = "".join(f"\n  - {place}" for place in places)
    return AssetError(f"The model {model.path} is not on this machine. Looked in:{looked}\n{cure}")
