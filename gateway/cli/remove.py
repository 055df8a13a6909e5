"""Delete models or encodings from the store."""

import argparse

from gateway.settings import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME", help="as `inhouse list` shows it")
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    parser.add_argument("--old", action="store_true", help="keep the version that is in use")


def run(args: argparse.Namespace) -> int:
    from gateway.assets.change import changing
    from gateway.assets.store import Store

    names = list(dict.fromkeys(args.names))
    with changing(Store(load_settings(args.config))) as change:
        for name in names:
            if args.old:
                change.remove_old(name)
            else:
                change.remove(name)
    print(f"Removed {'the other versions of ' if args.old else ''}{', '.join(names)}")
    return 0
