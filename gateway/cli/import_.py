"""Copy a bundle, a model's folder, a Hub cache or tiktoken's files into the store."""

import argparse
from pathlib import Path

from gateway.settings import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", type=Path)
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    parser.add_argument("--name", help="store a model's folder under this name, not the folder's")
    parser.add_argument("--sha256", metavar="HASH", help="refuse a bundle that has another hash")
    parser.add_argument("--tokenizer-only", action="store_true", help="leave out the weights")


def run(args: argparse.Namespace) -> int:
    from adapters.system.machine import format_size
    from gateway.assets.importing import import_path

    manifests = import_path(
        load_settings(args.config),
        args.path,
        name=args.name,
        sha256=args.sha256,
        weights=not args.tokenizer_only,
    )
    for manifest in manifests:
        print(f"Imported {manifest.label} ({format_size(manifest.size)})")
    return 0
