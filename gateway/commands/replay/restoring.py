"""The settings that serve a record's model as it was served then."""

import os

import msgspec
from msgspec.structs import replace

from gateway.assets.find.places import Found
from gateway.assets.find.vouching import Vouching
from gateway.assets.store.reading import Store
from gateway.audit.record import Origin, Provenance
from gateway.contract.errors import AssetError, AuditError
from gateway.models.provenance import SHAPING_SETTINGS
from gateway.settings import ModelSettings, Settings, load_settings
from gateway.settings.schema import ModelOptions


def restore_settings(config: str | None, name: str, served_by: Provenance) -> Settings:
    """A record does not say what may run code, or which template to read. The config does."""
    settings = load_settings(config, [name])
    [entry] = settings.models
    assert served_by.origin is not None
    path = _folder_for(settings, served_by.origin, entry.path) or entry.path
    base = None
    if served_by.base:
        base = _folder_for(settings, served_by.base, entry.base) or entry.base

    shaping = {key: value for key, value in served_by.settings.items() if key in SHAPING_SETTINGS}
    try:
        recorded = msgspec.convert(shaping | {"name": name, "path": path}, ModelSettings)
    except msgspec.ValidationError as error:
        raise AuditError(f"This release lacks a setting of {name}: {error}.") from error
    model = replace(
        recorded,
        base=base,
        chat_template=entry.chat_template,
        calibration_text=entry.calibration_text,
        instruction_set=entry.instruction_set,
        trust_remote_code=entry.trust_remote_code,
        allow_pickle=entry.allow_pickle,
        device_map=entry.device_map,
        max_memory=entry.max_memory,
        offload_folder=entry.offload_folder,
    )
    model.own = ModelOptions(**{key: getattr(model, key) for key in ModelOptions.__struct_fields__})
    return Settings(
        models=[model],
        home=settings.home,
        threads=settings.threads,
        cache_dir=settings.cache_dir,
        cache_size=settings.cache_size,
        tiktoken_dir=settings.tiktoken_dir,
        limits=settings.limits,
        audit_log=os.devnull,  # the replay takes the records itself
        audit_content=True,
    )


def _folder_for(settings: Settings, origin: Origin, configured: str | None) -> str | None:
    """The very version if the store has it. Else the config's folder, or the one that served."""
    store, [entry] = Store(settings), settings.models
    if origin.version in store.version_ids(origin.name):
        manifest = store.manifest(origin.name, origin.version)
        Vouching(settings).check_files(Found(store.folder(manifest), manifest))
        return str(store.folder(manifest))
    if settings.signers:
        raise AssetError("`signers` is set, so it must come from the store.")
    may_run_code = entry.trust_remote_code or entry.allow_pickle  # never by the word of a log
    return next(
        filter(os.path.isdir, [configured or "", "" if may_run_code else origin.folder]), None
    )
