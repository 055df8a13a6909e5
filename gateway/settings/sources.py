"""Builds Settings from flags, `INHOUSE_*` variables and a TOML file, in that order of rank."""

import codecs
import difflib
import logging
import os
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct

from gateway.settings.errors import SettingsError
from gateway.settings.schema import (
    CONFIG_VERSION,
    DERIVED,
    ENCODINGS,
    Limits,
    ModelOptions,
    ModelSettings,
    Settings,
    Size,
)

log = logging.getLogger(__name__)
Table = dict[str, Any]
S = TypeVar("S", bound=Struct)

PREFIX = "INHOUSE_"
PATH_KEYS = [
    "home",
    "cache_dir",
    "data_dir",
    "signers",
    "audit_log",
    "tiktoken_dir",
    "api_key_file",
    "tls_cert",
    "tls_key",
    "calibration_text",
]
MODEL_PATH_KEYS = ("chat_template", "offload_folder", "calibration_text")
DRAFTER_KEYS = ("name", "path", "base", "trust_remote_code", "allow_pickle")
SIMPLE_KEY = {"api_key", "api_key_file"}
# Kubernetes describes each Service to every pod, so one named `inhouse` sets INHOUSE_PORT.
KUBERNETES_NAME = re.compile(r".*_(SERVICE_(HOST|PORT(_.*)?)|PORT_\d+_(TCP|UDP|SCTP).*)")
KUBERNETES_VALUE = re.compile(r"(tcp|udp|sctp)://.*")


def default_config_text() -> str:
    in_wheel = Path(__file__).with_name("default.toml")
    in_checkout = Path(__file__).parents[2] / "config" / "default.toml"
    return (in_wheel if in_wheel.exists() else in_checkout).read_text("utf-8")


def load_settings(
    config: str | None = None,
    models: Sequence[str] = (),
    flags: Mapping[str, Any] | None = None,
    aliases: Sequence[str] = (),
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    """`models` picks entries of the file or adds new ones. A flag that is None was not given."""
    given = _read_environment(environ)
    config = config or given.get("config")
    models = models or given.get("models", ())
    given = {key: value for key, value in given.items() if key not in ("config", "models")}
    given |= {key: value for key, value in (flags or {}).items() if value is not None}

    if config:
        table = _read_file(Path(config).expanduser())
    else:
        table = {} if models else tomllib.loads(default_config_text())

    if given.keys() & SIMPLE_KEY:  # either way of giving it beats both in the file
        table = {key: value for key, value in table.items() if key not in SIMPLE_KEY}
    entries = listed = [_complete(entry) for entry in table.pop("models", [])]
    if models:
        entries = [_pick(entries, model) for model in models]
    for alias in aliases:
        _add_alias(entries, alias)

    file_options, forced_options = _take(table, ModelOptions), _take(given, ModelOptions)
    _convert(file_options | forced_options, ModelOptions)  # checked even where no model uses them
    merged = (file_options | entry | forced_options for entry in entries)
    table["models"] = [
        model | _derive(model, entry, listed) for model, entry in zip(merged, entries, strict=True)
    ]
    table["limits"] = table.get("limits", {}) | _take(given, Limits)
    settings = _convert(table | given, Settings)
    _check_names(settings.models)
    if settings.audit_content and not settings.audit_log:
        raise SettingsError("audit_content is set, and audit_log is not. Name the log's file.")
    used = [model.path for model in settings.models if model.tokenizer in ENCODINGS]
    settings.encodings = list(dict.fromkeys(settings.encodings + used))
    return settings


def _read_environment(environ: Mapping[str, str]) -> Table:
    types = _field_types(Settings) | _field_types(ModelOptions) | _field_types(Limits)
    types |= {"config": str, "models": list[str]}
    names = {PREFIX + key.upper(): key for key, kind in types.items() if not _struct_in(kind)}
    found: Table = {}
    for name, value in environ.items():
        if not name.startswith(PREFIX) or not value or KUBERNETES_NAME.fullmatch(name):
            continue
        if KUBERNETES_VALUE.fullmatch(value):
            if name in names:
                log.warning("Ignoring %s=%s: Kubernetes sets it for a Service.", name, value)
        elif name not in names:
            raise SettingsError(f"Unknown variable {name}. {_nearest(name, names)}")
        elif get_origin(types[names[name]]) is list:
            found[names[name]] = [item.strip() for item in value.split(",") if item.strip()]
        else:
            found[names[name]] = value
    return found


def _read_file(path: Path) -> Table:
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(
            f"{path} is not valid TOML: {error}. "
            "A Windows path needs single quotes; `inhouse config` prints an example."
        ) from error
    _check_version(table.get("version", CONFIG_VERSION), path)
    _check_keys(table, _field_types(Settings) | _field_types(ModelOptions), f"{path}")
    _anchor_paths(table, path.absolute().parent)
    return table


def _check_version(version: object, path: Path) -> None:
    """Like any other number in the file, it may stand in quotes."""
    try:
        number = msgspec.convert(version, int, strict=False)
    except msgspec.ValidationError:
        number = 0
    if number != CONFIG_VERSION:
        cure = "Upgrade inhouse, or write" if number > CONFIG_VERSION else "Write"
        raise SettingsError(
            f"{path} has version = {version!r}, and this release reads version {CONFIG_VERSION}. "
            f"{cure} version = {CONFIG_VERSION}."
        )


def read_text(path: Path) -> str:
    """Read a file that a person saved, on whatever system."""
    try:
        data = path.read_bytes()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_utf16 else "utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _check_keys(table: Table, types: Mapping[str, Any], where: str) -> None:
    for key, value in table.items():
        if key not in types:
            raise SettingsError(f"Unknown key '{key}' in {where}. {_nearest(key, types)}")
        if (struct := _struct_in(types[key])) is None:
            continue
        is_list = get_origin(types[key]) is list
        header = f"[[{key}]]" if is_list else f"[{key}]"
        items = value if is_list and isinstance(value, list) else [value]
        if is_list != isinstance(value, list) or not all(isinstance(i, dict) for i in items):
            raise SettingsError(f"'{key}' in {where} must be a table that starts with {header}.")
        for item in items:
            _check_keys(item, _field_types(struct), f"{header} of {where}")


def _anchor_paths(table: Table, folder: Path) -> None:
    """A relative path in a file starts from the file, wherever the server is started."""
    for key in PATH_KEYS:
        if isinstance(table.get(key), str):
            table[key] = str(folder / Path(table[key]).expanduser())
    _anchor_model_paths(table, ["draft"], folder)
    for entry in table.get("models", []):
        _anchor_model_paths(entry, ["path", "base", "tokenizer", "draft", *MODEL_PATH_KEYS], folder)


def _anchor_model_paths(entry: Table, keys: list[str], folder: Path) -> None:
    for key in keys:
        value = entry.get(key)
        if not value or not isinstance(value, str) or "{" in value:  # a template's own text
            continue
        target = folder / Path(value).expanduser()
        if key in MODEL_PATH_KEYS or value.startswith((".", "~")) or target.is_dir():
            entry[key] = os.path.normpath(target)


def _complete(entry: Table) -> Table:
    """Give an entry both its name and its path."""
    if not isinstance(entry.get("aliases", []), list):
        raise SettingsError('`aliases` is a list, as in aliases = ["gpt-*"].')
    if entry.get("upstream"):
        if "path" in entry or not isinstance(entry.get("name"), str):
            raise SettingsError("A model with `upstream` needs a `name`, and has no `path`.")
        if entry.get("draft"):
            raise SettingsError("A model with `upstream` takes no `draft`. Set it on that server.")
        urls = [entry["upstream"]] if isinstance(entry["upstream"], str) else entry["upstream"]
        return entry | {"path": entry.get("tokenizer", entry["name"]), "upstream": urls}
    if stray := sorted(key for key in entry if key.startswith(("upstream_", "tokenizer"))):
        raise SettingsError(f"`{stray[0]}` is for a model with `upstream`. Add that, or remove it.")
    path = entry.get("path", entry.get("name"))
    if not isinstance(path, str) or not path:
        raise SettingsError("Each [[models]] entry needs a `name` or a `path`, as text.")
    folder = Path(path).expanduser()
    is_folder = folder.is_dir() or folder.is_absolute() or path.startswith(".")
    name = Path(os.path.normpath(folder.absolute())).name if is_folder else path.partition("@")[0]
    return {"name": name} | entry | {"path": str(folder) if path.startswith("~") else path}


def _pick(entries: list[Table], model: str) -> Table:
    for entry in entries:
        if model in (entry["name"], None if entry.get("upstream") else entry["path"]):
            return entry
    entry = _complete({"path": model})
    return (
        entry | {"aliases": [model]} if Path(model).is_dir() and model != entry["name"] else entry
    )


def _derive(model: Table, entry: Table, listed: list[Table]) -> Table:
    """The fields in DERIVED. `draft` may name one of the file's entries, served or not."""
    derived = {"own": _take(dict(entry), ModelOptions)}
    draft = model.get("draft")
    if draft and isinstance(draft, str) and not model.get("upstream"):
        aliased = (each for each in listed if draft in each.get("aliases", ()))
        named = next(aliased, None) or _pick(listed, draft)
        if named.get("upstream"):
            raise SettingsError(f"draft: {draft} has `upstream`. Name a model on this machine.")
        derived["drafter"] = {key: named[key] for key in DRAFTER_KEYS if key in named}
    return derived


def _add_alias(entries: list[Table], flag: str) -> None:
    alias, _, target = flag.partition("=")
    if not alias or not target:
        raise SettingsError(f"--alias {flag}: write it as NAME=MODEL.")
    owner = next((entry for entry in entries if target in (entry["name"], entry["path"])), None)
    if owner is None:
        served = ", ".join(entry["name"] for entry in entries)
        raise SettingsError(f"--alias {flag}: {target} is not served. The models are: {served}.")
    for entry in entries:  # the flag beats the same alias in the file
        entry["aliases"] = [other for other in entry.get("aliases", []) if other != alias]
    owner["aliases"].append(alias)


def _check_names(models: list[ModelSettings]) -> None:
    names = Counter(name for model in models for name in {model.name, *model.aliases})
    names |= Counter(name for model in models for name in set(model.tiktoken_aliases))
    for name, count in names.items():
        if count > 1:
            raise SettingsError(
                f"Two models answer to '{name}'. Give each its own `name` and `aliases`."
            )


def _convert(table: Table, struct: type[S]) -> S:
    try:
        return msgspec.convert(table, struct, strict=False, dec_hook=lambda _, v: Size.parse(v))
    except msgspec.ValidationError as error:
        problem, _, location = str(error).partition(" - at `$.")
        key = location.rstrip("`")
        kind = (_field_types(Settings) | _field_types(ModelSettings)).get(key.rpartition(".")[2])
        if problem.startswith("Invalid enum") and get_args(kind):
            problem += f"; choose from {', '.join(get_args(kind))}"
        if ".upstream[" in key:
            problem = "write it as http://HOST:PORT/v1, with any key in upstream_key"
        raise SettingsError(f"Bad setting {key}: {problem}.") from error


def _take(table: Table, struct: type[Struct]) -> Table:
    return {key: table.pop(key) for key in struct.__struct_fields__ if key in table}


def _field_types(struct: type[Struct]) -> dict[str, Any]:
    fields = msgspec.structs.fields(struct)
    return {field.name: field.type for field in fields if field.name not in DERIVED}


def _struct_in(kind: Any) -> type[Struct] | None:
    kind = get_args(kind)[0] if get_origin(kind) is list else kind
    return kind if isinstance(kind, type) and issubclass(kind, Struct) else None


def _nearest(key: str, known: Iterable[str]) -> str:
    [nearest] = difflib.get_close_matches(key, list(known), n=1, cutoff=0)
    return f"The nearest known one is '{nearest}'."
