"""List what the store holds."""

import argparse
import json
import logging

from gateway.settings import load_settings

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    parser.add_argument("--json", action="store_true", help="print every manifest in full")


def run(args: argparse.Namespace) -> int:
    import msgspec

    from adapters.system.machine import format_size
    from gateway.assets.store.reading import Store
    from gateway.assets.store.selection import has_weights

    store = Store(load_settings(args.config))
    documents, rows = [], [["NAME", "KIND", "VERSION", "STATE", "REVISION", "SIZE", "LICENCE"]]
    for name, versions in sorted(store.index().assets.items()):
        states = dict.fromkeys(reversed(versions.history), "earlier")
        states |= {versions.history[-1]: "in use"} | dict.fromkeys(versions.undone, "rolled back")
        for version_id, state in states.items():
            manifest = store.manifest(name, version_id)
            documents.append({"id": version_id, "state": state} | msgspec.to_builtins(manifest))
            is_whole = manifest.kind == "encoding" or has_weights(f.path for f in manifest.files)
            kind = manifest.kind if is_whole else "tokenizer"
            revision, size = (manifest.revision or "-")[:12], format_size(manifest.size)
            rows.append([name, kind, version_id, state, revision, size, manifest.licence or "-"])

    if args.json:
        print(json.dumps(documents, indent=2))
    elif not documents:
        log.info("The store in %s is empty. `inhouse pull` or `import` fills it.", store.home)
    else:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())
    return 0
