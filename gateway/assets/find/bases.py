"""The base that a LoRA adapter names, as a model that can be found, pulled and packed."""

import hashlib
import logging
import os
from pathlib import Path, PureWindowsPath

from adapters.checkpoint.config import ADAPTER_CONFIG, VOCABULARY, read_json
from gateway.assets.find.hub_cache import HUB_ID
from gateway.assets.find.places import Found, in_store
from gateway.assets.store.folders import list_files
from gateway.assets.store.manifest import Manifest
from gateway.assets.store.reading import Store
from gateway.assets.store.selection import Refused, is_adapter
from gateway.contract.errors import AssetError
from gateway.settings import ModelSettings, Settings

log = logging.getLogger(__name__)


def base_of(settings: Settings, model: ModelSettings, folder: Path) -> ModelSettings | None:
    """None unless `folder`, where `model` was found, holds an adapter."""
    if not is_adapter(list_files(folder)):
        if model.base:
            raise Refused(f"{model.name} has a `base`, and is no LoRA adapter. Leave that out.")
        return None
    path = model.base or _named_in(model, folder)
    for entry in settings.models_and_drafters:  # the two then share one copy, and one name
        if entry.path != model.path and not entry.upstream and path in (entry.name, entry.path):
            name, path = entry.name, entry.path
            break
    else:
        name, entry = _stored_name(path), model
    return ModelSettings(
        name=name,
        path=path,
        trust_remote_code=entry.trust_remote_code or model.trust_remote_code,
        allow_pickle=entry.allow_pickle or model.allow_pickle,
    )


def _stored_name(path: str) -> str:
    """A folder's last part is often just `final`, so its name takes in the whole path."""
    folder = PureWindowsPath(path)
    if HUB_ID.fullmatch(path):
        return path.partition("@")[0]
    if folder.anchor or path.startswith(".") or len(folder.parts) > 2 or "@" in path:
        digest = hashlib.sha256(ascii(path).encode()).hexdigest()[:8]
        return f"{folder.name.partition('@')[0]}-{digest}"
    return path


def bundled_base(
    settings: Settings, model: ModelSettings, adapter: Found, base: ModelSettings, weights: bool
) -> Found | None:
    """The version that the adapter came with, unless it has none or its entry names another.

    What the adapter calls its base, such as ./out/final, may be any model on this machine.
    """
    if not (adapter.manifest and (tie := adapter.manifest.base)):
        return None
    if model.base and not _means_bundled(base, tie.name):
        return None
    if model.base and base.path != tie.name:
        log.warning("There is no folder %s, so %s has its bundle's base.", base.path, model.name)
    store = Store(settings)
    if tie.id not in store.version_ids(tie.name):
        raise AssetError(
            f"It came with {tie.name}@{tie.id}, which has left the store. Import its bundle again."
        )
    return in_store(store, store.manifest(tie.name, tie.id), base, weights)


def _means_bundled(base: ModelSettings, bundled_name: str) -> bool:
    """Whether an entry's `base` is the one that a bundle brought under that name."""
    if os.path.isdir(base.path) or "@" in base.path:  # noqa: PTH112
        return False
    # A config's paths start from its own folder, which is another on each machine.
    folder = Path(base.path)
    has_moved = folder.is_absolute() and folder.name == bundled_name.rpartition("-")[0]
    return has_moved or bundled_name in (base.path, base.name)


def has_tokenizer(folder: Path) -> bool:
    return any(map(VOCABULARY.fullmatch, list_files(folder)))


def do_without_base(adapter: ModelSettings, folder: Path, weights: bool, error: AssetError) -> None:
    """Raises, unless all that is wanted is a tokenizer that the adapter has itself."""
    if not weights and has_tokenizer(folder):
        log.warning(
            "%s is counted without its base, which states its window. %s", adapter.name, error
        )
        return
    raise AssetError(
        f"{adapter.name} is a LoRA adapter, and needs its base. {error}\nIf the base has another "
        "name or place here, set `base` in the adapter's [[models]] entry. For the one that a "
        "bundle brought with it, leave `base` out."
    ) from error


def warn_of_namesakes(store: Store, model: ModelSettings, base: Manifest | None) -> None:
    if base and base.source == "folder" and len(store.version_ids(base.name)) > 1:
        log.warning(
            "Several folders were stored as %s, and %s gets the one in use, version %s. If it was "
            "trained on another, set `base` in its [[models]] entry.",
            *(base.name, model.name, base.id),
        )


def warn_of_unused_files(model: ModelSettings, adapter: Path, base: Path) -> None:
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


def _named_in(model: ModelSettings, folder: Path) -> str:
    config = read_json(folder / ADAPTER_CONFIG)
    path, revision = config.get("base_model_name_or_path"), config.get("revision")
    if not path or not isinstance(path, str):
        raise Refused(
            f"{model.path} is a LoRA adapter that does not name its base. Set `base` in its "
            "[[models]] entry to the model that it was trained on."
        )
    is_pinned = revision not in (None, "", "main") and not Path(path).is_absolute()
    return f"{path}@{revision}" if is_pinned else path
