"""Print a CycloneDX list of the program, its packages, and the config's models and encodings."""

import argparse
import json

from gateway.settings import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help="as for `inhouse serve` (default: the config's)"
    )
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")


def run(args: argparse.Namespace) -> int:
    from gateway.commands.sbom.document import make_sbom

    print(json.dumps(make_sbom(load_settings(args.config, args.models)), indent=2))
    return 0
