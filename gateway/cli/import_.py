"""Copy a bundle, a model's folder, a Hub cache or tiktoken's files into the store."""

import argparse
import logging
from pathlib import Path

from gateway.settings import load_settings
from gateway.settings.errors import SettingsError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", type=Path)
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    parser.add_argument("--name", help="store a model's folder under this name, not the folder's")
    parser.add_argument("--sha256", metavar="HASH", help="refuse a bundle that has another hash")
    parser.add_argument(
        "--signers",
        metavar="FILE",
        help="an allowed_signers file: refuse all but a bundle that one of them signed",
    )
    parser.add_argument("--tokenizer-only", action="store_true", help="leave out the weights")


def run(args: argparse.Namespace) -> int:
    from adapters.system.machine import format_size
    from gateway.assets.importing import import_path
    from gateway.assets.store.reading import Store
    from gateway.assets.store.receipts import signed_bundle_of
    from gateway.assets.store.signatures import signature_path

    if args.signers == "":  # as from a script's unset variable
        raise SettingsError("--signers is empty. Name an allowed_signers file.")
    settings = load_settings(args.config, flags={"signers": args.signers})
    manifests = import_path(
        settings,
        args.path,
        name=args.name,
        sha256=args.sha256,
        weights=not args.tokenizer_only,
    )
    for manifest in manifests:
        signed = signed_bundle_of(Store(settings), manifest) if settings.signers else None
        by_whom = f", signed by {signed.signer}" if signed else ""
        print(f"Imported {manifest.label} ({format_size(manifest.size)}){by_whom}")
    if not settings.signers and signature_path(args.path.absolute()).is_file():
        log.warning("%s has a signature, which was not checked. --signers checks it.", args.path)
    return 0
