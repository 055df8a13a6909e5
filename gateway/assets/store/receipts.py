"""A receipt lies beside a stored version's manifest, and says in whose signed bundle it came.

The signature covers the whole bundle, which is not kept, so it cannot be checked again. A receipt
is therefore only as safe as the store is from being written to.
"""

from msgspec import Struct

from gateway.assets.store.manifest import FORMAT_VERSION, Manifest, decode, encode
from gateway.assets.store.reading import Store
from gateway.assets.store.signatures import SignedBundle
from gateway.contract.errors import AssetError

RECEIPT = "receipt.json"


class Receipt(Struct, kw_only=True):
    version: int = FORMAT_VERSION
    manifest_sha256: str
    bundle: SignedBundle


def encode_receipt(manifest: Manifest, bundle: SignedBundle) -> bytes:
    return encode(Receipt(manifest_sha256=manifest.sha256, bundle=bundle))


def signed_bundle_of(store: Store, manifest: Manifest) -> SignedBundle | None:
    """None if no signature was checked when it came."""
    path = store.versions_folder / manifest.id / RECEIPT
    cure = f"Import the signed bundle of {manifest.name} again, with --signers."
    try:
        receipt = decode(path.read_bytes(), Receipt, path, cure)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise AssetError(f"Cannot read {path}: {error.strerror}. {cure}") from error
    if receipt.manifest_sha256 != manifest.sha256:
        raise AssetError(f"{path} is the receipt of another version. {cure}")
    return receipt.bundle
