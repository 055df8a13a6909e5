"""Return a model in the store to its version before."""

import argparse

from gateway.settings import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="as `inhouse list` shows it")
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")


def run(args: argparse.Namespace) -> int:
    from gateway.assets.store.change import changing
    from gateway.assets.store.reading import Store

    with changing(Store(load_settings(args.config))) as change:
        manifest = change.rollback(args.name)
    print(f"{manifest.label} (version {manifest.id}) is in use. Restart the server to load it.")
    return 0
