"""What the settings give to `int8` and `int4`: the text to calibrate on, and the cache's place."""

from pathlib import Path

import platformdirs

from adapters.runners.fused.passages import read_passages
from adapters.text.tokenizers import Tokenizer
from gateway.settings import Settings
from gateway.settings.errors import SettingsError
from gateway.settings.schema import ModelOptions
from gateway.settings.sources import read_text

MAX_SITE_CHARS = 50_000
MAX_SITE_BYTES = 4 * MAX_SITE_CHARS + 4  # in any encoding that is read, with its BOM


def cache_folder(settings: Settings) -> Path:
    folder = settings.cache_dir or platformdirs.user_cache_dir("inhouse", appauthor=False)
    return Path(folder).expanduser().absolute()


def passages_for(model: ModelOptions, tokenizer: Tokenizer) -> list[list[int]]:
    site_text = read_site_text(model.calibration_text) if model.calibration_text else ""
    return read_passages(tokenizer, site_text)


def read_site_text(file: str) -> str:
    path = Path(file).expanduser()
    is_huge = path.is_file() and path.stat().st_size > MAX_SITE_BYTES
    if is_huge or len(text := read_text(path)) > MAX_SITE_CHARS:
        raise SettingsError(
            f"calibration_text: {path} has more than {MAX_SITE_CHARS:,} characters. "
            "Shorten it: a few pages are enough."
        )
    if not text.strip():
        raise SettingsError(
            f"calibration_text: {path} is empty. Fill it, or leave the setting out."
        )
    return text
