"""One revision of a model on the Hugging Face Hub, or on the mirror that HF_ENDPOINT names.

The Hub's library gives the connection, the URLs and the token. The transfer is our own, because
its downloader retries for long with no network, and does not check a file's hash.
"""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from huggingface_hub import constants, get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers, httpx  # type: ignore[attr-defined]
from msgspec import Struct

from gateway import __version__
from gateway.assets.fetch import network, rate_limit
from gateway.assets.find.hub_cache import OBJECT_ID, object_id
from gateway.assets.store.streams import ProgressBar, read_chunks
from gateway.contract.errors import AssetError

T = TypeVar("T")
MAX_STALLS = 3  # tries in a row that bring no new byte


class _NotOnHub(AssetError):
    """The Hub answered 404."""


class _Info(Struct, rename="camel"):
    sha: str
    card_data: dict[str, Any] | None = None


class _Lfs(Struct):
    oid: str


class HubFile(Struct):
    type: str
    path: str
    oid: str
    size: int = 0
    lfs: _Lfs | None = None

    @property
    def id(self) -> str:
        found = self.oid if self.lfs is None else self.lfs.oid
        if not OBJECT_ID.fullmatch(found):  # the Hub hides a gated model's hashes
            raise AssetError(
                f"The Hub gives no hash for {self.path}. If the model is gated, accept its terms "
                "on its page and set HF_TOKEN."
            )
        return found

    def matches(self, path: Path) -> bool:
        if not os.access(path, os.R_OK) or path.stat().st_size != self.size:
            return False
        return object_id(read_chunks(path), self.size, self.id) == self.id


class HubModel:
    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        self._label = name if revision is None else f"{name}@{revision}"
        self._api = f"{constants.ENDPOINT}/api/models/{name}"
        ref = quote(revision or "main", safe="")
        info = self._info(ref)
        self.commit = info.sha
        licence = (info.card_data or {}).get("license")
        self.licence = ", ".join(map(str, licence)) if isinstance(licence, list) else licence

        try:
            self.files = self._list_files(self.commit)
        except _NotOnHub:  # some mirrors list a branch by its name only
            self.files = self._list_files(ref)
            if self._info(ref).sha != self.commit:
                raise AssetError(
                    f"{self._label} was updated while its files were listed. Run the command again."
                ) from None

    def read(self, path: str) -> bytes:
        """A small file, in memory."""
        if path not in self.files:
            raise AssetError(f"{self._label} has no {path}.")
        with self._get(hf_hub_url(self.name, path, revision=self.commit)) as response:
            return response.read()

    def download(self, file: HubFile, target: Path, bar: ProgressBar) -> None:
        """Goes on from what `target` already holds. It ends with the right hash, or is deleted."""
        target.touch()
        bar.update(target.stat().st_size)
        stalls = 0
        while (start := target.stat().st_size) < file.size:
            try:
                self._append(file, target, bar)
                break
            except network.Interrupted as error:
                stalls = 0 if target.stat().st_size > start else stalls + 1
                if stalls == MAX_STALLS:
                    raise AssetError(f"{error} Run the command again to resume.") from error
                time.sleep(stalls / 2)
        if not file.matches(target):
            target.unlink()
            raise AssetError(
                f"{file.path} of {self._label} arrived with the wrong size or hash, and was not "
                "kept. Try again; if it recurs, a proxy or mirror is changing the file."
            )

    def _append(self, file: HubFile, target: Path, bar: ProgressBar) -> None:
        start = target.stat().st_size
        url = hf_hub_url(self.name, file.path, revision=self.commit)
        resume = {"Range": f"bytes={start}-", "Accept-Encoding": "identity"} if start else {}
        with self._get(url, resume) as response, target.open("ab") as output:
            if start and response.status_code != 206:  # this server can only send the whole
                output.truncate(0)
                output.seek(0)
                bar.update(-start)
            for chunk in response.iter_bytes():
                bar.update(output.write(chunk))
                if output.tell() > file.size:
                    break
            output.flush()
            os.fsync(output.fileno())

    def _info(self, ref: str) -> _Info:
        return self._json(f"{self._api}/revision/{ref}", _Info)[0]

    def _list_files(self, ref: str) -> dict[str, HubFile]:
        files: dict[str, HubFile] = {}
        url: str | None = f"{self._api}/tree/{ref}?recursive=true"
        while url is not None:
            page, url = self._json(url, list[HubFile])
            files |= {file.path: file for file in page if file.type == "file"}
        return files

    def _json(self, url: str, kind: type[T]) -> tuple[T, str | None]:
        """The document, and the URL of its next page."""
        with self._get(url) as response:
            try:
                document = msgspec.json.decode(response.read(), type=kind)
            except msgspec.DecodeError as error:
                raise AssetError(
                    f"{network.shown(url)} did not answer as the Hub does ({error}). "
                    "Check HF_ENDPOINT, and whether a proxy wants you to sign in."
                ) from error
            # A mirror passes on the Hub's own address; only the query says which page is next.
            query = response.links.get("next", {}).get("url", "").partition("?")[2]
            return document, f"{url.partition('?')[0]}?{query}" if query else None

    @contextmanager
    def _get(self, url: str, extra: Mapping[str, str] | None = None) -> Iterator[httpx.Response]:
        headers = build_hf_headers(library_name="inhouse", library_version=__version__)
        for num_refusals in count(1):
            with network.get(get_session(), url, {**headers, **(extra or {})}) as response:
                if response.status_code != 429:
                    self._check_status(url, response.status_code)
                    yield response
                    return
            rate_limit.wait_out(response.headers, num_refusals)

    def _check_status(self, url: str, status: int) -> None:
        if status >= 500:
            raise network.Interrupted(f"{network.shown(url)} answered {status}; it may pass.")
        if status >= 400:
            kind = _NotOnHub if status == 404 else AssetError
            raise kind(
                f"{network.shown(constants.ENDPOINT)} answered {status} for {self._label}. "
                "Check the name and the revision. For a gated or private model, accept its "
                "terms on its page and set HF_TOKEN."
            )
