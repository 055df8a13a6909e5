"""Puts a local model's backend together from its card and weights."""

import logging
from dataclasses import replace
from functools import partial

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.recipe import recipe_folder
from adapters.checkpoint.sizes import weight_bytes
from adapters.options import CALIBRATED, LoadOptions
from adapters.runner import BLOCK_SIZE, DRAW_VERSION, Runner
from adapters.runners.loading import load_embedder, load_runner
from adapters.system import placement
from adapters.system.machine import format_size
from adapters.text.grammar import Grammars
from adapters.text.tokenizers import Tokenizer
from adapters.vision.files import image_settings, processor_folder
from adapters.vision.loading import load_tower
from gateway.embedding.local import LocalEmbedder
from gateway.embedding.pieces import Cutter
from gateway.engine.drafts.model import DraftModel
from gateway.engine.embedding import EmbeddingEngine
from gateway.engine.engine import Engine
from gateway.engine.errands import Errands
from gateway.engine.pool import blocks_for
from gateway.engine.worker import Worker
from gateway.generation.local import LocalGenerator
from gateway.generation.prompt.prompter import Prompter
from gateway.generation.seeing import Seer
from gateway.models.card import Card
from gateway.models.drafter import Drafter
from gateway.models.ledger import Ledger, Need
from gateway.models.provenance import common_parts, default_sampling, encoder_parts
from gateway.models.quantising import passages_for
from gateway.settings import Limits
from gateway.settings.errors import SettingsError

log = logging.getLogger(__name__)


def check_fit(name: str, need: Need, checkpoint: Checkpoint, options: LoadOptions) -> None:
    """Before the load, which would end with the process killed and no word of why."""
    device, weights = need.footprint.device, need.resident_weights
    free = placement.free_memory(device)
    if weights > free:
        formats = CALIBRATED if device == "cpu" else ("bnb-8bit", "bnb-4bit")
        sizes = {
            each: weight_bytes(checkpoint, replace(options, quantize=each)) for each in formats
        }
        flags = [f"--quantize {each} ({format_size(size)})" for each, size in sizes.items()]
        raise SettingsError(
            f"{name} does not fit: its weights need {format_size(weights)} on {device}, and "
            f"{format_size(free)} is free. The options: {', '.join(flags)}; `max_memory` in its "
            "settings, which leaves the rest on the CPU or the disk and is slow; a smaller model; "
            "or an `upstream` server."
        )
    if need.kv_memory and need.kv_memory > free - weights:
        raise SettingsError(
            f"{name}: kv_memory is {format_size(need.kv_memory)}, and only "
            f"{format_size(free - weights)} is free. Lower it, or leave it unset."
        )


def assemble_generator(
    card: Card,
    checkpoint: Checkpoint,
    options: LoadOptions,
    drafter: Drafter | None,
    worker: Worker,
    ledger: Ledger,
    limits: Limits,
) -> LocalGenerator:
    tokenizer, prompter = card.tokenizer, card.counter
    assert isinstance(tokenizer, Tokenizer) and isinstance(prompter, Prompter)
    options = replace(options, must_see=prompter.sight is not None)
    runner = load_runner(card.name, checkpoint, with_passages(card, options))
    details = f"{runner.precision} on {runner.device}"
    runners, draft_model, seer = [runner], None, None
    if prompter.sight:
        tower = load_tower(checkpoint, options, runner.device)
        seer = Seer(prompter.sight, tower, Errands(worker), limits.decode_timeout)
        details += ", with vision"
    if drafter:
        guesser = _load_drafter(card, drafter, runner)
        runners.append(guesser)
        window = drafter.checkpoint.window or card.window or 0
        draft_model = DraftModel(guesser, window, runner.vocab_size)
        details += f", drafts by {drafter.settings.name} ({guesser.precision})"
    num_blocks = _allocate_pool(card, runners, ledger)
    pool_size = format_size(ledger.allotments[card.name].pool)
    pool = f"KV pool {pool_size} ({num_blocks * BLOCK_SIZE:,} tokens)"
    defaults = default_sampling(card, checkpoint)
    # Their order and wording make `system_fingerprint`, which clients compare.
    parts = common_parts(card, checkpoint) | {
        "default_sampling": str(defaults),
        "runner": runner.name,
        "precision": runner.precision,
        "arithmetic": runner.arithmetic,
        "random_numbers": str(DRAW_VERSION),
        "tool_format": str(card.settings.tool_format),
        "show_schema": str(card.settings.show_schema),
        "max_reasoning_tokens": str(card.settings.defaults.max_reasoning_tokens),
    }
    if seer:
        parts["image_settings"] = str(image_settings(processor_folder(checkpoint)))
    hidden_ids = tokenizer.special_ids - prompter.markup_ids
    return LocalGenerator(
        name=card.name,
        runner=runner.name,
        details=f"{details}, {pool}",
        fingerprint_parts=parts,
        tokenizer=tokenizer,
        prompter=prompter,
        grammars=Grammars(tokenizer, runner.vocab_size, prompter.eos_ids, hidden_ids),
        defaults=defaults,
        vocab_size=runner.vocab_size,
        engine=Engine(
            runner, runner.sample, num_blocks, limits.max_running, card.settings.drafts, draft_model
        ),
        worker=worker,
        gpu_memory=partial(placement.gpu_memory, runner.device),
        seer=seer,
    )


def with_passages(card: Card, options: LoadOptions) -> LoadOptions:
    assert isinstance(card.tokenizer, Tokenizer)
    if not options.is_calibrated:
        return options
    # What is set for all models must not change vectors that are stored.
    settings = card.settings.own if "embed" in card.tasks else card.settings
    return replace(options, passages=passages_for(settings, card.tokenizer))


def _load_drafter(card: Card, drafter: Drafter, beside: Runner) -> Runner:
    """It is calibrated on its model's passages, since it will read that model's prompts."""
    if not beside.traits.rewinds:
        raise SettingsError(
            f"{card.name} is served by the {beside.name} runner, which cannot take a wrong draft "
            "back. Leave `draft` out."
        )
    options = with_passages(card, drafter.options)
    runner = load_runner(drafter.settings.name, drafter.checkpoint, options)
    if not runner.traits.rewinds:
        raise drafter.unsuited(f"it needs the {runner.name} runner, which cannot take a guess back")
    return runner


def _allocate_pool(card: Card, runners: list[Runner], ledger: Ledger) -> int:
    """The number of blocks. They hold the card's window, even where its need was misjudged."""
    assert card.window is not None
    foreseen, allotted = ledger.allotments[card.name].need, ledger.allotments[card.name].pool
    footprint = replace(
        foreseen.footprint,
        kv_bytes_per_token=sum(runner.kv_bytes_per_token for runner in runners),
        side=runners[0].traits.side,
    )
    need = replace(foreseen, footprint=footprint)
    num_tokens = max(need.tokens_in(allotted), card.window)
    num_blocks, pool = blocks_for(num_tokens), need.pool_for(num_tokens)
    if pool > allotted:
        log.warning(
            "%s keeps more for each token than its config shows, so one window takes %s and not "
            "the %s that its KV pool was given. --max-context lowers that.",
            *(card.name, format_size(pool), format_size(allotted)),
        )
    ledger.correct(card.name, pool)
    for runner in runners:
        runner.allocate(num_blocks)
    return num_blocks


def assemble_embedder(
    card: Card, checkpoint: Checkpoint, options: LoadOptions, worker: Worker
) -> LocalEmbedder:
    assert isinstance(card.tokenizer, Tokenizer) and card.window is not None
    recipe = card.recipe
    assert recipe is not None
    if not (recipe_folder(checkpoint) / "modules.json").is_file():
        log.warning("%s has no modules.json, so its vectors are its tokens' mean.", card.name)
    if card.settings.quantize != options.quantize:
        log.warning(
            "%s: quantize = %s does not apply, since stored vectors would no longer match. An "
            "embedding model takes int8 or int4, and only in its own [[models]] entry.",
            *(card.name, card.settings.quantize),
        )
    cutter = Cutter(card.settings, recipe, card.tokenizer, card.window)
    embedder, size = load_embedder(card.name, checkpoint, recipe, with_passages(card, options))
    return LocalEmbedder(
        name=card.name,
        details=(
            f"{embedder.precision} on {embedder.device}, {size} dimensions, "
            f"{' + '.join(recipe.poolings)} pooling"
        ),
        fingerprint_parts=encoder_parts(card, checkpoint, embedder),
        recipe=recipe,
        cutter=cutter,
        size=size,
        engine=EmbeddingEngine(embedder),
        worker=worker,
    )
