"""What the `signers` setting asks of anything that is served. With no such setting, nothing."""

from pathlib import Path

from gateway.assets.find.places import Found
from gateway.assets.store.folders import list_files
from gateway.assets.store.manifest import Manifest
from gateway.assets.store.reading import Store
from gateway.assets.store.receipts import signed_bundle_of
from gateway.assets.store.signatures import listed_signer
from gateway.contract.errors import AssetError
from gateway.settings import Settings

BRING_SIGNED = "Pack it with `inhouse bundle --sign KEY`, and import that bundle here"


class Vouching:
    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings)
        self._signers = Path(settings.signers).expanduser() if settings.signers else None
        self._vouched: set[str] = set()  # the ids of versions
        self._hashed: set[str] = set()

    @property
    def is_required(self) -> bool:
        return self._signers is not None

    def check_model(self, found: Found) -> None:
        """It, and any base, came in signed. This reads no weights."""
        for part in found.parts if self.is_required else ():
            if part.manifest is None:
                raise AssetError(
                    f"`signers` is set, and {part.folder} is outside the store, so no one vouches "
                    f"for it. {BRING_SIGNED}. A folder that `path` names comes before the store: "
                    "move it away, or leave `path` out."
                )
            self.check_version(part.manifest)
            listed = {file.path for file in part.manifest.files}
            if strays := sorted(list_files(part.folder).keys() - listed):
                raise AssetError(
                    f"{part.folder / strays[0]} did not come in the signed bundle, and could "
                    "change what the model does. Delete it."
                )

    def check_version(self, manifest: Manifest) -> None:
        """It came in signed, by a key that is still listed."""
        if self._signers is None or manifest.id in self._vouched:
            return
        subject = f"{manifest.name} (version {manifest.id})"
        if (bundle := signed_bundle_of(self._store, manifest)) is None:
            raise AssetError(
                f"`signers` is set, and {subject} did not come in signed. {BRING_SIGNED}."
            )
        if listed_signer(bundle, self._signers) is None:
            raise AssetError(
                f"{subject} was signed by {bundle.signer} with the key {bundle.key}, which "
                f"{self._signers} does not list. List it there, or import a bundle that a listed "
                "key has signed."
            )
        self._vouched.add(manifest.id)

    def check_files(self, found: Found) -> None:
        """Before a load, which may be long after the start. The first hashes every byte."""
        self.check_model(found)
        for part in found.parts if self.is_required else ():
            assert part.manifest is not None, "check_model saw to that"
            if part.manifest.id not in self._hashed:
                self._store.verify(part.manifest)
                self._hashed.add(part.manifest.id)
