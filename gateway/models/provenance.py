"""Says of a loaded model which files it is made of, and what else shapes its answers."""

import hashlib
from typing import Any

import msgspec

from adapters.checkpoint.config import Checkpoint
from adapters.options import LoadOptions
from adapters.runner import Embedder, Sampling
from adapters.sampling.options import SamplingOptions, overlay
from adapters.text.tokenizers import Tokenizer
from gateway import __version__
from gateway.assets.find import hub_cache
from gateway.assets.find.places import Found
from gateway.assets.importing import describe_model
from gateway.assets.store.manifest import Manifest
from gateway.audit.record import Origin, Provenance
from gateway.contract.tasks import Backend, fingerprint_of
from gateway.models.card import Card
from gateway.settings import ModelSettings

# The settings that can change an answer, but for those that name a file or let code run.
SHAPING_SETTINGS = (
    *("quantize", "device", "runner", "compile", "dtype", "bnb_double_quant", "bnb_compute_dtype"),
    *("max_context", "vision", "show_schema", "tool_format", "task", "token_inputs", "long_inputs"),
    "defaults",
)


def default_sampling(card: Card, checkpoint: Checkpoint) -> Sampling:
    return overlay(Sampling(**checkpoint.sampling_defaults), card.settings.defaults)


def common_parts(card: Card, checkpoint: Checkpoint) -> dict[str, str]:
    """Of any local model's fingerprint."""
    assert isinstance(card.tokenizer, Tokenizer)
    return {
        "release": __version__,
        "weights": checkpoint.digest(),
        "tokenizer_and_template": card.tokenizer.digest(),
    }


def encoder_parts(card: Card, checkpoint: Checkpoint, encoder: Embedder) -> dict[str, str]:
    runner = "fused" if encoder.has_own_team else "torch"
    return common_parts(card, checkpoint) | {"runner": runner, "precision": encoder.precision}


def local_provenance(
    card: Card, found: Found, checkpoint: Checkpoint, options: LoadOptions, backend: Backend
) -> Provenance:
    """It hashes a model that is outside the store."""
    model, generates = card.settings, "generate" in card.tasks
    # `options` has what was used, where an embedder does not take a setting that is for all.
    settings = {key: getattr(options, key, getattr(model, key)) for key in SHAPING_SETTINGS}
    settings["max_context"] = card.window
    if generates:  # `auto` may go by the model's path, which is another in a replay
        settings["task"] = "rerank" if "rerank" in card.tasks else "generate"
    settings["defaults"] = _given(model.defaults, model.defaults.__struct_fields__)
    sampling = default_sampling(card, checkpoint) if generates else SamplingOptions()
    return Provenance(
        origin=_origin_of(model, found),
        base=_origin_of(model, found.base) if found.base else None,
        fingerprint=fingerprint_of(backend.fingerprint_parts),
        fingerprint_parts=backend.fingerprint_parts,
        settings=settings,
        sampling=_given(sampling, SamplingOptions.__struct_fields__),
    )


def upstream_provenance(card: Card, backend: Backend) -> Provenance:
    defaults = card.settings.defaults
    return Provenance(
        origin=None,
        base=None,
        fingerprint=fingerprint_of(backend.fingerprint_parts),
        fingerprint_parts=backend.fingerprint_parts,
        settings={
            "max_context": card.window,
            "defaults": _given(defaults, defaults.__struct_fields__),
        },
        sampling=_given(defaults, SamplingOptions.__struct_fields__),
    )


def manifest_of(model: ModelSettings, part: Found, weights: bool = True) -> Manifest:
    """Of a model or its base: the store's, or else the one that its files would get there."""
    if part.manifest:
        return part.manifest
    if hub_cache.is_snapshot(part.folder):
        name = hub_cache.repo_name(part.folder.parent.parent)
    else:  # a base has no name in the settings
        name = (model.name if part.name else part.folder.name).replace("@", "-")
    return describe_model(model, name, part.folder, weights)


def _origin_of(model: ModelSettings, part: Found) -> Origin:
    manifest = manifest_of(model, part)
    return Origin(
        name=manifest.name,
        version=manifest.id,
        revision=manifest.revision,
        files_sha256=hashlib.sha256(msgspec.json.encode(sorted(manifest.files))).hexdigest(),
        folder=str(part.folder),
    )


def _given(options: object, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: getattr(options, key) for key in keys if getattr(options, key) is not None}
