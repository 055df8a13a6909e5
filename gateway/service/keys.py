"""API keys. Only their hashes are kept; they are long and random, so a plain SHA-256 will do."""

import hashlib
import hmac
import secrets
from pathlib import Path

from gateway.settings import KeySettings, Settings
from gateway.settings.errors import SettingsError
from gateway.settings.sources import read_text

SIMPLE_KEY_NAME = "default"
ANONYMOUS = KeySettings(name="", sha256="")  # every caller of a server that has no keys


def new_secret() -> str:
    return f"ih-{secrets.token_urlsafe(32)}"


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


class Keyring:
    def __init__(self, settings: Settings) -> None:
        self._keys = _read_keys(settings)

    def __len__(self) -> int:
        return len(self._keys)

    def identify(self, secret: str) -> KeySettings | None:
        """Every key is compared, each in constant time."""
        digest = hash_of(secret)
        matches = [key for key in self._keys if hmac.compare_digest(key.sha256, digest)]
        return matches[0] if matches else None

    def named(self, name: str) -> KeySettings | None:
        """For a job that goes on with no secret at hand. None if the key is no longer in force."""
        return next((key for key in self._keys or [ANONYMOUS] if key.name == name), None)

    def replace(self, settings: Settings) -> None:
        """All or nothing."""
        keys = _read_keys(settings)
        if self._keys and not keys:
            raise SettingsError(
                "No key is left, which would open the server. That takes a restart."
            )
        self._keys = keys


def _read_keys(settings: Settings) -> list[KeySettings]:
    secret = settings.api_key
    if settings.api_key_file:
        if secret is not None:
            raise SettingsError("Give api_key or api_key_file, and not both.")
        secret = read_text(Path(settings.api_key_file)).strip()
    keys = list(settings.keys)
    if secret is not None:
        if not secret or not all("!" <= char <= "~" for char in secret):
            raise SettingsError(
                f"{settings.api_key_file or 'api_key'} must hold one key, of ASCII characters "
                "with no spaces. `inhouse key NAME` makes one."
            )
        keys.append(KeySettings(name=SIMPLE_KEY_NAME, sha256=hash_of(secret)))
    for index, key in enumerate(keys):
        for other in keys[:index]:
            if key.name == other.name or key.sha256 == other.sha256:
                raise SettingsError(
                    f"The keys '{other.name}' and '{key.name}' have the same name or secret. "
                    "Make each with `inhouse key NAME`."
                )
    return keys
