"""Delete models or encodings from the store."""

import argparse

from gateway.settings import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME", help="as `inhouse list` shows it")
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    parser.add_argument(
        "--old", action="store_true", help="keep the version in use, and those that the config pins"
    )


def run(args: argparse.Namespace) -> int:
    from gateway.assets.find.models import pinned_versions
    from gateway.assets.store.change import changing
    from gateway.assets.store.reading import Store

    names = list(dict.fromkeys(args.names))
    settings, kept = load_settings(args.config), []
    with changing(Store(settings)) as change:
        for name in names:
            if args.old:
                pinned = pinned_versions(settings, name)
                change.remove_old(name, keep=pinned)
                kept += [
                    f"{name}@{id_}, which the config pins for {m}" for id_, m in pinned.items()
                ]
            else:
                change.remove(name)
    for version in kept:
        print(f"Kept {version}")
    print(f"Removed {'the other versions of ' if args.old else ''}{', '.join(names)}")
    return 0
