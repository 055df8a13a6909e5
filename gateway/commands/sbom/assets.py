"""The config's models and encodings, as a server would find them. Every file is hashed anew."""

import logging
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from gateway.assets.find.encodings import Encodings, base_name, encoding_manifest
from gateway.assets.find.models import locate
from gateway.assets.store.manifest import Manifest
from gateway.assets.store.reading import Store
from gateway.assets.store.receipts import signed_bundle_of
from gateway.assets.store.selection import LICENCE_FILE
from gateway.commands.sbom.licences import licences
from gateway.models.provenance import manifest_of
from gateway.settings import Settings

log = logging.getLogger(__name__)


def asset_components(settings: Settings) -> list[dict[str, Any]]:
    roles: dict[Manifest, list[str]] = {}
    for manifest, role in (*_models(settings), *_encodings(settings)):
        roles.setdefault(manifest, []).append(role)
    return [_component(Store(settings), *each) for each in roles.items()]


def _models(settings: Settings) -> Iterator[tuple[Manifest, str]]:
    store = Store(settings)
    entries = [(model, model.name) for model in settings.models if model.has_files]
    entries += [(m.drafter, f"drafter of {m.name}") for m in settings.models if m.drafter]
    for model, role in entries:
        weights = not (model.upstream or settings.count_only)
        found = locate(settings, model, weights=weights)
        for part in found.parts:
            if part.manifest:
                store.verify(part.manifest)
            kind = "base of " if part is found.base else "" if weights else "tokenizer of "
            yield manifest_of(model, part, weights), kind + role


def _encodings(settings: Settings) -> Iterator[tuple[Manifest, str]]:
    """Also those that are here unasked, since /tokenize serves them."""
    encodings = Encodings(settings)
    here = encodings.available()
    for name in settings.optional_encodings:
        if name not in here:
            log.warning("Leaving out the optional encoding %s, which is not here.", name)
    for name in dict.fromkeys([*settings.encodings, *here]):
        yield encoding_manifest(base_name(name), encodings.contents(name)), name


def _component(store: Store, manifest: Manifest, roles: list[str]) -> dict[str, Any]:
    facts = [("version", manifest.id), ("source", manifest.source)]
    facts += [("served_as", role) for role in roles]
    if signed := signed_bundle_of(store, manifest):
        facts += [("signer", signed.signer), ("signer_key", signed.key)]
    in_files = [f"See {file.path}" for file in manifest.files if LICENCE_FILE.fullmatch(file.path)]
    component = {
        "type": "machine-learning-model" if manifest.kind == "model" else "data",
        "bom-ref": f"{manifest.name}@{manifest.id}",
        "name": manifest.name,
        "version": manifest.revision or manifest.id,
        "hashes": _hashes(manifest.sha256),
        "licenses": licences([manifest.licence] if manifest.licence else in_files),
        "properties": [{"name": f"inhouse:{name}", "value": value} for name, value in facts],
        "components": [
            {"type": "file", "name": file.path, "hashes": _hashes(file.sha256)}
            for file in manifest.files
        ],
    }
    if manifest.source.startswith("hub:") and manifest.revision:
        repository = quote(manifest.source.removeprefix("hub:"))
        component["purl"] = f"pkg:huggingface/{repository}@{quote(manifest.revision)}"
    return component


def _hashes(sha256: str) -> list[dict[str, str]]:
    return [{"alg": "SHA-256", "content": sha256}]
