"""Turns the names on a command line, or with none the config's, into models and encodings."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.assets.find.encodings import NAMES, base_name
from gateway.contract.errors import AssetError
from gateway.settings import ModelSettings, Settings, load_settings
from gateway.settings.schema import with_drafters


@dataclass(frozen=True)
class Wanted:
    settings: Settings
    models: list[ModelSettings]
    encodings: list[str]
    optional_encodings: list[str]

    @classmethod
    def read(cls, config: str | None, names: Sequence[str]) -> "Wanted":
        settings = load_settings(config)
        if not names:
            optional = _bases(settings.optional_encodings)
            required = _bases(settings.encodings)
            if not (settings.models or required or optional):
                raise AssetError("The config names no model or encoding. Name one.")
            models = [model for model in settings.models_and_drafters if model.has_files]
            return cls(settings, models, required, [n for n in optional if n not in required])
        encodings = [name for name in names if name in NAMES]
        models = [_model(settings, config, n) for n in dict.fromkeys(names) if n not in NAMES]
        return cls(settings, with_drafters(models), _bases(encodings), [])


def _bases(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(base_name, names)))


def _model(settings: Settings, config: str | None, name: str) -> ModelSettings:
    """Another revision of a configured model is allowed what that model is."""
    [model] = load_settings(config, [name]).models
    for entry in settings.models:
        if "@" in name and entry.path.partition("@")[0] == name.partition("@")[0]:
            model.trust_remote_code = entry.trust_remote_code
            model.allow_pickle = entry.allow_pickle
            model.base = entry.base
    return model
