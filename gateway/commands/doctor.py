"""The checks behind `inhouse doctor`. To add one, write a function and put it in `CHECKS`."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.purpose import purpose_of
from adapters.checkpoint.reranker import Scoring, is_reranker
from adapters.checkpoint.towers import has_tower
from adapters.errors import InhouseError, LoadError, UnsuitedRunner
from adapters.options import CALIBRATED
from adapters.speech.files import read_preprocessor
from adapters.system.machine import format_size
from adapters.text.encodings import FILES
from gateway.assets.find import hub_cache
from gateway.assets.find.encodings import NAMES, Encodings
from gateway.assets.find.models import locate
from gateway.assets.find.places import Found
from gateway.assets.find.vouching import Vouching
from gateway.assets.store.folders import checked_files
from gateway.assets.store.manifest import describe_file
from gateway.assets.store.reading import Store, repair_cure
from gateway.assets.store.receipts import signed_bundle_of
from gateway.assets.store.streams import read_chunks
from gateway.audit.appending import check_writable
from gateway.commands.hardware import describe_cache, describe_cpu, describe_memory
from gateway.contract.errors import AssetError
from gateway.models.card import read_template, read_tokenizer
from gateway.models.drafter import Drafter
from gateway.models.needs import drafter_of, full_window, load_options
from gateway.models.quantising import read_site_text
from gateway.models.vision import best_prompter
from gateway.settings import ModelSettings, Settings
from gateway.settings.sources import read_text
from gateway.storage.data.depot import data_path

Verdict = Literal["ok", "warning", "failed"]
SAMPLE = "Hello, how are you?"


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Verdict
    message: str  # unless the status is ok, it ends with the cure


def examine(settings: Settings) -> Iterator[Finding]:
    for check in CHECKS:
        try:
            yield from check(settings)
        except InhouseError as error:
            yield Finding(check.__name__.removeprefix("check_"), "failed", str(error))


def attempt(subject: str, action: Callable[[], str], on_error: Verdict = "failed") -> Finding:
    """`action` says what it found, or raises an error that names the cure."""
    try:
        return Finding(subject, "ok", action())
    except InhouseError as error:
        return Finding(subject, on_error, str(error))


def check_permissions(settings: Settings) -> Iterator[Finding]:
    home = Store(settings).home
    if not os.path.exists(home):  # noqa: PTH110 (false, not an error, where it cannot be searched)
        yield Finding("store", "ok", f"nothing at {home} yet; `inhouse pull` or `import` makes it")
    elif not home.is_dir() or not os.access(home, os.R_OK | os.X_OK):
        cure = f"Run `{Store(settings).opening_command}`, or set INHOUSE_HOME to another folder."
        yield Finding("store", "failed", f"This user cannot read {home} as a folder. {cure}")
    elif home.stat().st_mode & 0o002 and os.name == "posix":
        cure = f"Run `chmod -R o-w {home}`."
        yield Finding("store", "warning", f"Any user can change the models in {home}. {cure}")
    elif os.access(home, os.W_OK):
        yield Finding("store", "ok", f"{home}, {format_size(shutil.disk_usage(home).free)} free")
    else:
        yield Finding("store", "ok", f"{home} is read-only, which is enough to serve")


def check_data(settings: Settings) -> Iterator[Finding]:
    things = "files, batches, vector stores and conversations"
    if (path := data_path(settings)) is None:
        yield Finding("data", "ok", f"a replica with no data_dir keeps no {things}")
        return
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))  # noqa: PTH110
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        yield Finding("data", "ok", f"{path}, {format_size(shutil.disk_usage(nearest).free)} free")
    else:
        problem = f"This user cannot write to {path}, so the routes of {things} will not serve."
        yield Finding("data", "warning", f"{problem} Set data_dir to another folder.")


def check_audit(settings: Settings) -> Iterator[Finding]:
    if not settings.audit_log:
        return
    path = Path(settings.audit_log).expanduser()
    try:
        check_writable(path)
    except OSError as error:
        problem = f"This user cannot write to {path}: {error.strerror}."
        yield Finding("audit log", "failed", f"{problem} Mend that, or set audit_log elsewhere.")
    else:
        texts = "with" if settings.audit_content else "without"
        yield Finding("audit log", "ok", f"{path}, {texts} prompts and outputs")


def check_hashes(settings: Settings) -> Iterator[Finding]:
    store = Store(settings)

    def verify(name: str, version_id: str) -> str:
        manifest = store.manifest(name, version_id)
        store.verify(manifest)
        for file in FILES.get(name, ()):
            path = store.tiktoken_folder / file.cache_name
            if not path.is_file() or describe_file("-", read_chunks(path)).sha256 != file.sha256:
                raise AssetError(
                    f"The clients' copy {path} is gone or damaged. {repair_cure(name)}"
                )
        signed = signed_bundle_of(store, manifest)
        by_whom = f"; signed by {signed.signer} with the key {signed.key}" if signed else ""
        return f"every hash matches ({format_size(manifest.size)}){by_whom}"

    for name in sorted(store.index().assets):
        in_use, *others = store.version_ids(name)
        yield attempt(f"stored {name}", partial(verify, name, in_use))
        for other in others:  # a model pinned to one of these is checked again below
            yield attempt(f"stored {name} ({other})", partial(verify, name, other), "warning")


def check_encodings(settings: Settings) -> Iterator[Finding]:
    encodings = Encodings(settings, vouching=Vouching(settings))

    def tokenize(name: str) -> str:
        return f"{SAMPLE!r} is {len(encodings.get(name).encode(SAMPLE))} tokens"

    for name in dict.fromkeys([*settings.encodings, *settings.optional_encodings]):
        is_optional = name not in settings.encodings and name in NAMES
        on_error: Verdict = "warning" if is_optional else "failed"
        yield attempt(f"encoding {name}", partial(tokenize, name), on_error)


def check_models(settings: Settings) -> Iterator[Finding]:
    found: dict[str, Checkpoint] = {}
    drafters: dict[str, Drafter] = {}

    def tokenize(model: ModelSettings) -> str:
        located = locate(settings, model, weights=not model.upstream)
        _verify(settings, model, located)
        checkpoint = located.read_checkpoint()
        if checkpoint.lora and not model.upstream:
            from adapters.checkpoint.opening import open_tensors

            open_tensors(checkpoint)  # it matches the adapter's tensors with the base's
        if is_reranker(checkpoint) and not model.upstream:
            Scoring.read(checkpoint)
        if purpose_of(checkpoint) == "generate" and not (model.upstream or settings.count_only):
            from adapters.runners.loading import check_generates

            check_generates(checkpoint, load_options(settings, model, checkpoint))
        if not (model.upstream or settings.count_only) and purpose_of(checkpoint) == "transcribe":
            read_preprocessor(model.name, checkpoint)
        found[model.name] = checkpoint
        from adapters.text.tokenizers import Tokenizer

        tokenizer = Tokenizer(checkpoint.folder, trust_remote_code=model.trust_remote_code)
        count = len(tokenizer.encode(SAMPLE, add_special_tokens=False))
        return f"in {located.folder}; {SAMPLE!r} is {count} tokens"

    def suit(model: ModelSettings) -> str:
        if not (drafter := drafter_of(settings, model, found[model.name])):
            return "none is used"
        _verify(settings, drafter.settings, drafter.found)
        drafter.check_vocabulary(read_tokenizer(model, found[model.name]))
        drafters[model.name] = drafter
        return f"{drafter.settings.name}, in {drafter.found.folder}"

    for model in (model for model in settings.models if model.has_files):
        finding = attempt(f"model {model.name}", partial(tokenize, model))
        yield finding
        if finding.status == "ok" and not model.upstream:
            yield from _dialect_of(model, found[model.name])
            yield from _vision_of(settings, model, found[model.name])
            if model.drafter:
                yield attempt(f"drafter of {model.name}", partial(suit, model))
    yield attempt("devices and memory", partial(describe_memory, settings, found, drafters))


def _verify(settings: Settings, model: ModelSettings, located: Found) -> None:
    """Its signer, and the hashes that `check_hashes` only warns of or does not see."""
    store = Store(settings)
    Vouching(settings).check_model(located)
    if located.base:
        _verify(settings, model, located.base)
    if (manifest := located.manifest) and manifest.id != store.version_ids(manifest.name)[0]:
        store.verify(manifest)
    elif hub_cache.is_snapshot(located.folder):
        listed = hub_cache.snapshot_files(located.folder)
        for name, path in checked_files(model, listed, weights=not model.upstream).items():
            hub_cache.verify_blob(located.folder, name, path)


def _dialect_of(model: ModelSettings, checkpoint: Checkpoint) -> Iterator[Finding]:
    subject = f"dialect of {model.name}"
    try:
        generates = purpose_of(checkpoint) == "generate"
        template = read_template(model, checkpoint) if generates else None
    except InhouseError as error:
        yield Finding(subject, "failed", str(error))
        return
    if template is None:
        return
    dialect = template.dialect
    if template.is_unrecognised:
        yield Finding(
            subject,
            "warning",
            "generic. Its template shows no known form of tool call, so the prompt teaches one, "
            "and calls may be poor. If the model has a form of its own, set its `tool_format`.",
        )
    else:
        thoughts = f"; thoughts start with {dialect.thought.opening.strip()!r}"
        yield Finding(subject, "ok", dialect.name + (thoughts if template.knows_thoughts else ""))


def _vision_of(
    settings: Settings, model: ModelSettings, checkpoint: Checkpoint
) -> Iterator[Finding]:
    def see() -> str:
        tokenizer, window = read_tokenizer(model, checkpoint), full_window(model, checkpoint)
        options = load_options(settings, model, checkpoint)
        _, why_blind = best_prompter(model, tokenizer, checkpoint, window, options)
        if why_blind:
            raise LoadError(f"It is served for text only. {why_blind}")
        return "it takes images"

    wants_eyes = has_tower(checkpoint) if model.vision is None else model.vision
    if wants_eyes and purpose_of(checkpoint) == "generate":
        yield attempt(f"vision of {model.name}", see, "failed" if model.vision else "warning")


def check_templates(settings: Settings) -> Iterator[Finding]:
    def read(file: Path) -> str:
        read_text(file)
        return f"in {file}"

    for model in settings.models:
        if model.template_file:
            yield attempt(f"chat template of {model.name}", partial(read, model.template_file))


def check_cpu(settings: Settings) -> Iterator[Finding]:
    yield attempt("cpu", partial(describe_cpu, settings), "warning")


def check_core(settings: Settings) -> Iterator[Finding]:
    from adapters.runners.fused.answers import find_fault
    from adapters.runners.fused.libraries import FAULT_CURE, find_library, runnable_libraries

    for name, library in runnable_libraries().items():
        if fault := find_fault(library):
            yield Finding(f"core {name}", "failed", f"It {fault}, and is not used. {FAULT_CURE}")
        else:
            yield Finding(f"core {name}", "ok", "gives the known answers, int8 and int4 to the bit")
    try:
        yield Finding("fused runner", "ok", f"uses {find_library().stem.removeprefix('core-')}")
    except UnsuitedRunner as reason:
        cure = (
            "On Linux or macOS, install a C compiler and then inhouse again, or use a built wheel."
        )
        message = f"The slower packed runner serves instead, with no int8 or int4, since {reason}."
        message += f" {FAULT_CURE if runnable_libraries() else cure}"
        yield Finding("fused runner", "warning", message)


def check_quantising(settings: Settings) -> Iterator[Finding]:
    def read(file: str) -> str:
        return f"{len(read_site_text(file)):,} characters in {file}"

    models = [m for m in settings.models if _is_quantised(m) and not m.upstream]
    for model in models:
        if model.calibration_text:
            yield attempt(
                f"calibration text of {model.name}", partial(read, model.calibration_text)
            )
    if models:
        yield attempt("cache", partial(describe_cache, settings), "warning")


def _is_quantised(model: ModelSettings) -> bool:
    """It, or its drafter."""
    return model.quantize in CALIBRATED or bool(model.drafter and model.draft_quantize != "none")


CHECKS: list[Callable[[Settings], Iterator[Finding]]] = [
    check_permissions,
    check_data,
    check_audit,
    check_hashes,
    check_encodings,
    check_models,
    check_templates,
    check_cpu,
    check_core,
    check_quantising,
]
