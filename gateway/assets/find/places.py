"""Finds a model on this machine: as a folder, then in the store, then in the Hub cache."""

import logging
import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from adapters.checkpoint.config import Checkpoint
from gateway.assets.find import hub_cache
from gateway.assets.store.folders import checked_files, list_files
from gateway.assets.store.manifest import Manifest
from gateway.assets.store.reading import Store
from gateway.assets.store.selection import Refused, gguf_refusal, has_weights
from gateway.contract.errors import AssetError
from gateway.settings import ModelSettings, Settings

log = logging.getLogger(__name__)
SMALL_FILE = 40_000_000  # hashed at every start; the largest tokenizers fit


@dataclass(frozen=True)
class Found:
    folder: Path
    manifest: Manifest | None = None  # only the store has one
    base: "Found | None" = None  # of a LoRA adapter
    name: str = ""  # as in `Checkpoint`
    task: str = "auto"

    @property
    def parts(self) -> list["Found"]:
        return [self, self.base] if self.base else [self]

    def read_checkpoint(self) -> Checkpoint:
        checkpoint = Checkpoint.read(self.folder, self.base.folder if self.base else None)
        return replace(checkpoint, name=self.name, task=self.task)


def locate_alone(settings: Settings, model: ModelSettings, *, weights: bool = True) -> Found:
    """An adapter's base is not looked for."""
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
        return in_store(store, stored, model, weights)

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
    is_well_formed = hub_cache.HUB_ID.fullmatch(model.path) is not None
    return is_well_formed and not os.path.exists(model.path)  # noqa: PTH110


def split_revision(model: ModelSettings) -> tuple[str, str | None]:
    """The name that the store knows the model by, and the revision asked for, if any."""
    if not is_hub_id(model):
        return model.name, None
    name, _, revision = model.path.partition("@")
    return name, revision or None


def in_store(store: Store, manifest: Manifest, model: ModelSettings, weights: bool) -> Found:
    store.verify(manifest, hash_up_to=SMALL_FILE)
    checked_files(model, list_files(store.folder(manifest)), weights)
    return Found(store.folder(manifest), manifest)


def _missing(model: ModelSettings, places: list[str], cure: str) -> AssetError:
    looked = "".join(f"\n  - {place}" for place in places)
    return AssetError(f"The model {model.path} is not on this machine. Looked in:{looked}\n{cure}")
