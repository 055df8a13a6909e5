"""What an operator can set (`schema`), and where it is read from (`sources`)."""

from gateway.settings.schema import KeySettings, Limits, ModelSettings, Settings
from gateway.settings.sources import default_config_text, load_settings

__all__ = [
    "KeySettings",
    "Limits",
    "ModelSettings",
    "Settings",
    "default_config_text",
    "load_settings",
]
