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
    from gateway.assets.store.receipts import signed_bundle_of
    from gateway.assets.store.selection import has_weights

    store = Store(load_settings(args.config))
    documents = []
    rows = [["NAME", "KIND", "VERSION", "STATE", "REVISION", "SIZE", "LICENCE", "SIGNER"]]
    for name, versions in sorted(store.index().assets.items()):
        states = dict.fromkeys(reversed(versions.history), "earlier")
        states |= {versions.history[-1]: "in use"} | dict.fromkeys(versions.undone, "rolled back")
        for version_id, state in states.items():
            manifest = store.manifest(name, version_id)
            signed = signed_bundle_of(store, manifest)
            document = {"id": version_id, "state": state} | msgspec.to_builtins(manifest)
            if signed:
                document |= {"signer": signed.signer, "signer_key": signed.key}
            documents.append(document)
            is_whole = manifest.kind == "encoding" or has_weights(f.path for f in manifest.files)
            kind = manifest.kind if is_whole else "tokenizer"
            revision, size = (manifest.revision or "-")[:12], format_size(manifest.size)
            licence, signer = manifest.licence or "-", signed.signer if signed else "-"
            rows.append([name, kind, version_id, state, revision, size, licence, signer])

    if args.json:
        print(json.dumps(documents, indent=2))
    elif not documents:
        log.info("The store in %s is empty. `inhouse pull` or `import` fills it.", store.home)
    else:
        if not any("signer" in document for document in documents):
            rows = [row[:-1] for row in rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())
    return 0
