"""Write models and encodings to one tar file, to carry to a machine with no network."""

import argparse
import logging
from pathlib import Path

from gateway.contract.errors import AssetError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="a model, a folder or an encoding (default: all that the config names)",
    )
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, required=True)
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    parser.add_argument(
        "--sign", metavar="KEY", type=Path, help="write FILE.sig, signed with this OpenSSH key"
    )
    parser.add_argument("--tokenizer-only", action="store_true", help="leave out the weights")


def run(args: argparse.Namespace) -> int:
    from gateway.assets.fetch.gather import pack_all, warn_of_licences
    from gateway.assets.fetch.wanted import Wanted
    from gateway.assets.store.bundle import write_bundle
    from gateway.assets.store.signatures import check_can_sign, sign

    output: Path = args.output
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise AssetError(f"Cannot write {output}. Name a file in a folder that exists.")
    if args.sign:
        check_can_sign(args.sign)
    assets = pack_all(Wanted.read(args.config, args.names), weights=not args.tokenizer_only)
    if not assets:
        raise AssetError("Nothing that the config names could be had, so there is no bundle.")
    sha256 = write_bundle(assets, output)
    log.info("Packed %s.", ", ".join(asset.manifest.label for asset in assets))
    warn_of_licences(assets)
    print(f"{sha256}  {output}", flush=True)  # as sha256sum prints it, and reads it with --check
    if args.sign:
        log.info("Carry %s beside the bundle.", sign(output, args.sign))
    return 0
