"""The base that a LoRA adapter names, as a model that can be found, pulled and packed."""

import hashlib
import logging
from pathlib import Path, PureWindowsPath

from adapters.checkpoint.config import ADAPTER_CONFIG, VOCABULARY, read_json
from gateway.assets.store.folders import list_files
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
    if folder.anchor or path.startswith(".") or len(folder.parts) > 2:
        return f"{folder.name}-{hashlib.sha256(ascii(path).encode()).hexdigest()[:8]}"
    return path.partition("@")[0]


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
        "name or place here, set `base` in the adapter's [[models]] entry."
    ) from error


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
