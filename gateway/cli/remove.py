"""Delete models or encodings from the store."""

import argparse

from gateway.settings import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME", help="as `inhouse list` shows it")
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    parser.add_argument(
        "--old",
        action="store_true",
        help="keep the versions that are in use, that the config pins, or that an adapter needs",
    )


def run(args: argparse.Namespace) -> int:
    from gateway.assets.find.models import pinned_versions
    from gateway.assets.store.change import changing
    from gateway.assets.store.reading import Store

    names = list(dict.fromkeys(args.names))
    settings, kept = load_settings(args.config), []
    stranded: list[str] = []
    with changing(Store(settings)) as change:
        # Adapters go first, since one that is removed needs no base.
        for name in sorted(names, key=lambda name: bool(change.adapters_on(name))):
            adapters = change.adapters_on(name)
            if not args.old:
                stranded += adapters.values()
                change.remove(name)
                continue
            reasons = dict.fromkeys(change.store.held_old_ids(name), "a running server may load")
            for version_id, adapter in adapters.items():
                reasons[version_id] = f"is the base of {adapter}"
            for version_id, model in pinned_versions(settings, name).items():
                reasons[version_id] = f"the config pins for {model}"
            change.remove_old(name, keep=reasons)
            kept += [f"{name}@{version_id}, which {why}" for version_id, why in reasons.items()]
    for version in kept:
        print(f"Kept {version}")
    print(f"Removed {'the other versions of ' if args.old else ''}{', '.join(names)}")
    for adapter in stranded:
        print(f"{adapter} has lost its base. To serve it, import its bundle again.")
    for version_id in change.held_back:
        print(
            f"A running server may still load version {version_id}, so its files stay until the "
            "first change to the store after that server stops."
        )
    return 0
