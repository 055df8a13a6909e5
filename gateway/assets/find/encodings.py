"""Finds tiktoken's files on this machine, checks them, and loads each encoding once."""

import codecs
import difflib
import hashlib
import logging
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from adapters.text.encodings import BASE_OF, FILES, Encoding, EncodingFile
from gateway.assets.find.vouching import BRING_SIGNED, Vouching
from gateway.assets.store.manifest import FileEntry, Manifest
from gateway.assets.store.reading import Store
from gateway.contract.errors import AssetError
from gateway.settings import Settings
from gateway.settings.schema import ENCODINGS

log = logging.getLogger(__name__)
NAMES: tuple[str, ...] = tuple(sorted(ENCODINGS))
MAX_FILE_SIZE = 10_000_000  # the largest, saved as UTF-16 with CRLF, is under this
Contents = dict[EncodingFile, bytes]


Watch = Callable[[str, str], AbstractContextManager[None]]


class Encodings:
    def __init__(
        self,
        settings: Settings,
        watch: Watch = lambda *_: nullcontext(),
        vouching: Vouching | None = None,
    ) -> None:
        """`watch("encoding", name)` wraps each load. Give `vouching` where they are served."""
        self._settings, self._watch, self._vouching = settings, watch, vouching
        self._store = Store(settings)
        self._loaded: dict[str, Encoding] = {}
        self._lock = threading.Lock()

    def load_configured(self) -> None:
        for name in self._settings.encodings:
            self.get(name)
        for name in self._settings.optional_encodings:
            base_name(name)  # a misspelt name is an error even here
            try:
                self.get(name)
            except AssetError as error:
                log.warning("Going on without an optional encoding. %s", error)

    def get(self, name: str) -> Encoding:
        """Blocks for a fraction of a second the first time."""
        if name not in self._loaded:
            with self._lock:
                if name not in self._loaded:
                    base_name(name)  # only a real name may reach `watch`
                    with self._watch("encoding", name):
                        self._loaded[name] = Encoding(name, self.contents(name))
        return self._loaded[name]

    def available(self) -> list[str]:
        """The encodings that are loaded, or whose files are here and sound."""
        return [name for name in NAMES if name in self._loaded or self._has(name)]

    def file(self, name: str) -> tuple[str, bytes]:
        """A file's cache name and bytes, given its encoding, its own name or its cache name."""
        for base, files in FILES.items():
            for file in files:
                if name in (file.cache_name, file.name):
                    return file.cache_name, self._read(base, file)
        base = base_name(name)
        if len(FILES[base]) > 1:
            names = " and ".join(file.name for file in FILES[base])
            raise AssetError(f"{name} is made of two files. Ask for {names} by those names.")
        return self.file(FILES[base][0].name)

    def contents(self, name: str) -> Contents:
        base = base_name(name)
        return {file: self._read(base, file) for file in FILES[base]}

    def _has(self, name: str) -> bool:
        try:
            return bool(self.contents(name))
        except AssetError:
            return False

    def _read(self, base: str, file: EncodingFile) -> bytes:
        """The first sound copy. A damaged one is reported, and left as it is."""
        manifest = self._store.find(base)
        if self._vouching and self._vouching.is_required:
            if manifest is None:
                raise AssetError(f"`signers` is set, and {base} is not stored. {BRING_SIGNED}.")
            self._vouching.check_version(manifest)
        paths = [] if manifest is None else [self._store.folder(manifest) / file.name]
        places = [f"the store in {self._store.home}"]
        for setting, folder in (
            ("TIKTOKEN_CACHE_DIR", os.environ.get("TIKTOKEN_CACHE_DIR")),
            ("DATA_GYM_CACHE_DIR", os.environ.get("DATA_GYM_CACHE_DIR")),
            ("tiktoken_dir", self._settings.tiktoken_dir),
        ):
            if folder:
                places.append(f"{folder} ({setting})")
                paths += [Path(folder).expanduser() / name for name in (file.cache_name, file.name)]

        problems = []
        for path in paths:
            try:
                with path.open("rb") as stream:
                    data = stream.read(MAX_FILE_SIZE)
            except FileNotFoundError:
                continue
            except OSError as error:
                problems.append(f"Cannot read {path}: {error.strerror}.")
                continue
            if hashlib.sha256(data).hexdigest() == file.sha256:
                if problems:
                    log.warning("%s Using %s.", " ".join(problems), path)
                return data
            if (known := identify(data)) is not None and known[0] == file:
                problems.append(
                    f"{path} was saved with other line ends or another text encoding; "
                    f"`inhouse import {path}` stores a repaired copy."
                )
            else:
                problems.append(f"{path} is damaged: it does not have the official SHA-256.")
        cause = (
            " ".join(problems) or f"{base} is not on this machine: not in {' or '.join(places)}."
        )
        raise AssetError(
            f"{cause} Fetch it with `inhouse pull {base}`, or `inhouse import` a bundle or a "
            f"copy of {file.name}."
        )


def base_name(name: str) -> str:
    """The encoding whose files this one uses, which is its name in the store."""
    if name not in NAMES:
        name = name[:200]
        [nearest] = difflib.get_close_matches(name, NAMES, n=1, cutoff=0)
        raise AssetError(
            f"There is no encoding '{name}'. The nearest is '{nearest}'; "
            f"all are: {', '.join(NAMES)}."
        )
    return BASE_OF.get(name, name)


def identify(data: bytes) -> tuple[EncodingFile, bytes] | None:
    """Which official file this is, and its official bytes, undoing what editors and Git do."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    text = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").rstrip(b"\n")
    by_hash = {file.sha256: file for files in FILES.values() for file in files}
    for candidate in (text + b"\n", text):
        if file := by_hash.get(hashlib.sha256(candidate).hexdigest()):
            return file, candidate
    return None


def encoding_manifest(base: str, contents: Contents) -> Manifest:
    """The same wherever the bytes came from, since they are the official ones."""
    files = (FileEntry(file.name, len(contents[file]), file.sha256) for file in FILES[base])
    return Manifest(kind="encoding", name=base, source="tiktoken", files=tuple(sorted(files)))
