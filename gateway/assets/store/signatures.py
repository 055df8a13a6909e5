"""Signs bundles and checks their signatures. OpenSSH's `ssh-keygen` does both, as for git."""

import hashlib
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from gateway.assets.store.streams import counted, progress, read_chunks
from gateway.contract.errors import AssetError
from gateway.settings.errors import SettingsError
from gateway.settings.sources import read_text

NAMESPACE = "inhouse"
MAX_SIGNATURE_BYTES = 100_000
LINE_FORM = "A line there is a name and a public key, as in `ml@bank.example ssh-ed25519 AAAA…`."


class SignedBundle(Struct, frozen=True):
    signer: str  # a name from the list of signers
    key: str  # its fingerprint, as `ssh-keygen -l` prints it
    signature: str  # the text of the .sig file
    bundle_sha256: str
    checked_at: datetime


def signature_path(bundle: Path) -> Path:
    return bundle.with_name(f"{bundle.name}.sig")


def check_can_sign(key: Path) -> None:
    """Before a bundle is written, which may take an hour."""
    _program()
    if not key.is_file():
        raise AssetError(
            f"There is no key {key}. Name an OpenSSH private key, or the public half of one that "
            "is in an agent. `ssh-keygen -t ed25519 -f NAME` makes one."
        )


def sign(bundle: Path, key: Path) -> Path:
    """ssh-keygen keeps the terminal, so that it can ask for a passphrase or a touch."""
    signature = signature_path(bundle)
    arguments = ["-Y", "sign", "-n", NAMESPACE, "-f", str(key), str(bundle.absolute())]
    with suppress(OSError):
        signature.unlink()  # it would ask whether to overwrite it
    if subprocess.run([_program(), *arguments]).returncode or not signature.is_file():
        raise AssetError(
            f"{bundle} is whole, but ssh-keygen could not sign it with {key}. "
            f"Mend what it said above, and run `ssh-keygen {shlex.join(arguments)}`."
        )
    return signature


def check_signature(bundle: Path, signers: Path) -> SignedBundle:
    """Only the bytes that have its `bundle_sha256` may be trusted: the file can still change."""
    path, now = signature_path(bundle), datetime.now(UTC).replace(microsecond=0)
    signature, digest = _read_signature(path), hashlib.sha256()

    def hashed(chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            digest.update(chunk)
            yield chunk

    with _checker(signature, signers, now) as checker:
        try:
            signer = checker.find_signer()
        except Unlisted as unlisted:
            raise _foreign(path, signers, str(unlisted)) from unlisted
        except Unreadable as unreadable:
            raise _damaged(path, str(unreadable)) from unreadable
        with progress(path.name, bundle.stat().st_size) as bar:
            chunks = hashed(counted(read_chunks(bundle), bar))
            is_good, words = checker.run(["verify", "-n", NAMESPACE, "-I", signer], chunks)
    if is_good and (key := re.search(r"key (SHA256:\S+)", words)):
        return SignedBundle(signer, key[1], signature, digest.hexdigest(), now)
    if "namespace" in words:
        raise _foreign(path, signers, words)
    raise AssetError(
        f"The signature {path} does not match {bundle.name} ({words}). One of the two is damaged "
        "or was altered, or they are not a pair. Copy both again."
    )


def listed_signer(signed: SignedBundle, signers: Path) -> str | None:
    """The name that the list has for the key now. A key that has expired since the check counts."""
    with _checker(signed.signature, signers, signed.checked_at) as checker:
        try:
            return checker.find_signer()
        except (Unlisted, Unreadable):
            return None


class Unlisted(Exception):
    """The signature's key is not among the signers."""


class Unreadable(Exception):
    """It is not a signature in OpenSSH's format."""


class _Checker:
    """Runs `ssh-keygen -Y` in a folder that holds the files `signature` and `signers`."""

    def __init__(self, folder: Path, time: datetime) -> None:
        self._folder = folder
        # In local time, since OpenSSH before 9.1 takes no other.
        local_time = time.astimezone().strftime("%Y%m%d%H%M%S")
        self._options = ["-s", "signature", "-f", "signers", f"-Overify-time={local_time}"]

    def find_signer(self) -> str:
        is_found, words = self.run(["find-principals"])
        if is_found:
            return (self._folder / "said").read_text("utf-8", "replace").splitlines()[0]
        if "sig_find_principals: sshsig_armor" in words or "sshsig_get_pubkey" in words:
            raise Unreadable(words)
        if "No principal matched" in words:
            raise Unlisted(words)
        raise AssetError(
            f"ssh-keygen cannot check signatures here ({words}). It must be of OpenSSH 8.9 or "
            "later, and this user must have an entry in /etc/passwd."
        )

    def run(self, action: list[str], message: Iterable[bytes] = ()) -> tuple[bool, str]:
        """Whether it succeeded, and what it said: its result if so, and else its complaints."""
        said, complaints = self._folder / "said", self._folder / "complaints"
        command = [_program(), "-Y", *action, *self._options]
        with said.open("wb") as stdout, complaints.open("wb") as stderr:
            process = subprocess.Popen(
                command, cwd=self._folder, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr
            )
        assert process.stdin is not None
        try:
            with suppress(BrokenPipeError), process.stdin:  # it refuses some things unread
                process.stdin.writelines(message)
        finally:
            is_good = process.wait() == 0
        lines = (said if is_good else complaints).read_text("utf-8", "replace").splitlines()
        return is_good, "; ".join(line.rstrip(".") for line in lines[-4:])


@contextmanager
def _checker(signature: str, signers: Path, time: datetime) -> Iterator[_Checker]:
    """It gets clean copies, since ssh-keygen takes no BOM and no CRLF."""
    try:
        with TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "signature").write_bytes(signature.encode())
            (folder / "signers").write_bytes(_lines_for_us(read_text(signers)).encode())
            yield _Checker(folder, time)
    except OSError as error:
        raise AssetError(
            f"Cannot check a signature: {error}. It takes a temp folder, such as TMPDIR names."
        ) from error


def _lines_for_us(signers: str) -> str:
    """With those blank that are for other namespaces: `find-principals` does not look at that."""

    def is_for_us(line: str) -> bool:
        before_key = line.partition(" AAAA")[0]
        if not (option := re.search(r'namespaces="([^"]*)"', before_key, re.IGNORECASE)):
            return True
        matching = [p for p in option[1].split(",") if fnmatchcase(NAMESPACE, p.removeprefix("!"))]
        return bool(matching) and not any(pattern.startswith("!") for pattern in matching)

    return "\n".join(line if is_for_us(line) else "" for line in signers.split("\n"))


def _program() -> str:
    if (path := shutil.which("ssh-keygen")) is None:
        raise AssetError(
            "Signatures need ssh-keygen, which is not on the PATH. Install OpenSSH's client: on "
            "Debian and Ubuntu, the package openssh-client."
        )
    return path


def _read_signature(path: Path) -> str:
    if not path.is_file():
        raise AssetError(
            f"The signature is missing: there is no {path}. Copy it beside the bundle, or have "
            "the bundle made with `inhouse bundle --sign KEY`."
        )
    if path.stat().st_size > MAX_SIGNATURE_BYTES:
        raise _damaged(path, "it is far too large")
    try:
        return read_text(path).strip() + "\n"
    except SettingsError as error:
        if isinstance(error.__cause__, OSError):
            raise
        raise _damaged(path, "it is not text") from error


def _damaged(path: Path, words: str) -> AssetError:
    return AssetError(f"The signature {path} is damaged ({words}). Copy it again.")


def _foreign(path: Path, signers: Path, words: str) -> AssetError:
    return AssetError(
        f"The signature {path} is foreign: it is not by a key that {signers} allows for the "
        f"namespace '{NAMESPACE}' ({words}). Have the bundle signed with such a key. {LINE_FORM}"
    )
