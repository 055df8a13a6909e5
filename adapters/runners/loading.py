"""Picks the best runner that fits a model."""

import logging
import sys
from collections.abc import Callable
from dataclasses import replace

from adapters.checkpoint import quantized
from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.recipe import Recipe
from adapters.errors import LoadError, UnsuitedRunner
from adapters.options import LoadOptions
from adapters.runner import Embedder, Runner
from adapters.system import machine, placement

log = logging.getLogger(__name__)


def _fused(checkpoint: Checkpoint, options: LoadOptions) -> Runner:
    from adapters.runners.fused.runner import FusedRunner

    return FusedRunner.load(checkpoint, options)


def _packed(checkpoint: Checkpoint, options: LoadOptions) -> Runner:
    from adapters.runners.hf.packed import PackedRunner

    return PackedRunner.load(checkpoint, options)


def _sequential(checkpoint: Checkpoint, options: LoadOptions) -> Runner:
    from adapters.runners.hf.sequential import SequentialRunner

    return SequentialRunner.load(checkpoint, options)


# Fastest first. Each imports what it needs: transformers' models take seconds to import.
RUNNERS: dict[str, Callable[[Checkpoint, LoadOptions], Runner]] = {
    "fused": _fused,
    "packed": _packed,
    "sequential": _sequential,
}


def load_runner(name: str, checkpoint: Checkpoint, options: LoadOptions) -> Runner:
    quantized.check(checkpoint, options)
    needs_fused = options.is_calibrated
    if needs_fused and options.runner not in ("auto", "fused"):
        raise LoadError(
            f"--quantize {options.quantize} needs the fused runner. Leave --runner at auto."
        )
    for runner_name, load in RUNNERS.items():
        if options.runner not in ("auto", runner_name):
            continue
        try:
            return _seeing(load(checkpoint, options), options)
        except UnsuitedRunner as reason:
            message = f"The {runner_name} runner cannot serve {name}: {reason}."
            if needs_fused:
                cure = (
                    f"Only it has --quantize {options.quantize}; others take bnb-8bit or bnb-4bit."
                )
                raise LoadError(f"{message} {cure}") from reason
            if options.compile and runner_name == "packed":
                raise LoadError(f"{message} Only that runner has `compile`.") from reason
            if options.runner != "auto":
                raise LoadError(f"{message} Leave --runner at auto.") from reason
            log.info(message)
        finally:
            _tidy_up()
    raise LoadError(f"No runner can serve {name}.")


def _seeing(runner: Runner, options: LoadOptions) -> Runner:
    if options.must_see and not runner.traits.sees:
        raise UnsuitedRunner("it can only with `vision = false`, and not with this family's images")
    return runner


def check_generates(checkpoint: Checkpoint, options: LoadOptions) -> None:
    """Raises what `load_runner` would of a model that no runner knows. Reads no weight."""
    from adapters.runners.fused.runner import FusedRunner

    quantized.check(checkpoint, options)
    try:
        FusedRunner.foresee(checkpoint, options)
    except UnsuitedRunner:
        from adapters.runners.hf import classes

        classes.generator_class(checkpoint, classes.load_config(checkpoint, options), options)


def load_embedder(
    name: str, checkpoint: Checkpoint, recipe: Recipe, options: LoadOptions
) -> tuple[Embedder, int]:
    """With the size of its vectors, which a first one shows."""
    try:
        embedder = _best_embedder(name, checkpoint, recipe, options)
        return embedder, len(embedder.embed([[0] * 4], [0])[0]) // 4
    except Exception as error:
        raise LoadError(f"Cannot embed with {name}: {error}") from error
    finally:
        _tidy_up()


def load_classifier(
    name: str, checkpoint: Checkpoint, window: int, options: LoadOptions
) -> Embedder:
    """A first row shows that it runs."""
    try:
        classifier = _best_classifier(name, checkpoint, window, options)
        classifier.embed([[0] * 4], [2])
        return classifier
    except Exception as error:
        raise LoadError(f"Cannot rank with {name}: {error}") from error
    finally:
        _tidy_up()


def _tidy_up() -> None:
    """transformers leaves weights in cycles of garbage. The core does not, and a search is slow."""
    if "torch" in sys.modules:
        placement.return_memory()
    else:
        machine.trim_heap()


def _best_embedder(
    name: str, checkpoint: Checkpoint, recipe: Recipe, options: LoadOptions
) -> Embedder:
    from adapters.runners.fused.encoders.embedder import FusedEmbedder

    try:
        return FusedEmbedder(checkpoint, recipe, options)
    except UnsuitedRunner as reason:
        _log_leaving_core(name, reason, options)
    from adapters.runners.hf.embedder import TorchEmbedder

    return TorchEmbedder(checkpoint, recipe, replace(options, quantize="none"))


def _best_classifier(
    name: str, checkpoint: Checkpoint, window: int, options: LoadOptions
) -> Embedder:
    from adapters.runners.fused.encoders.classifier import FusedClassifier

    try:
        return FusedClassifier(checkpoint, window, options)
    except UnsuitedRunner as reason:
        _log_leaving_core(name, reason, options)
    from adapters.runners.hf.classifier import TorchClassifier

    return TorchClassifier(checkpoint, replace(options, quantize="none"))


def _log_leaving_core(name: str, reason: UnsuitedRunner, options: LoadOptions) -> None:
    log.info("The fused runner cannot serve %s: %s.", name, reason)
    if options.is_calibrated:
        log.warning("%s is not quantised: only the fused runner has %s.", name, options.quantize)
