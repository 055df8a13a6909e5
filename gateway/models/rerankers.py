"""Puts a reranker's backend together from its card and weights."""

import logging

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.reranker import Scoring, is_classifier
from adapters.errors import LoadError
from adapters.options import LoadOptions
from adapters.runner import BLOCK_SIZE
from adapters.runners.loading import load_classifier, load_runner
from adapters.sampling.yes_or_no import YesOrNo
from adapters.text.tokenizers import Tokenizer
from gateway.engine.embedding import EmbeddingEngine
from gateway.engine.engine import Engine
from gateway.engine.worker import Worker
from gateway.models.assembly import allocate_pool, with_passages
from gateway.models.card import Card
from gateway.models.ledger import Ledger
from gateway.reranking.frames import QuestionFrame, TokenizerFrame
from gateway.reranking.local import LocalReranker
from gateway.reranking.pairs import Pairer
from gateway.reranking.scorers import ClassifierScorer, DecoderScorer

log = logging.getLogger(__name__)


def assemble_reranker(
    card: Card,
    checkpoint: Checkpoint,
    options: LoadOptions,
    worker: Worker,
    ledger: Ledger,
    max_running: int,
) -> LocalReranker:
    assert isinstance(card.tokenizer, Tokenizer) and card.window is not None
    if card.settings.quantize != options.quantize:
        log.warning(
            "%s: quantize = %s does not apply, since scores would move against any threshold. A "
            "reranker takes int8 or int4, and only in its own [[models]] entry.",
            *(card.name, card.settings.quantize),
        )
    scoring, options = Scoring.read(checkpoint), with_passages(card, options)
    frame = (QuestionFrame if scoring.asks_yes_or_no else TokenizerFrame)(scoring, card.tokenizer)
    pairer = Pairer(card.settings, frame, card.window)
    if is_classifier(checkpoint):
        classifier = load_classifier(card.name, checkpoint, scoring.window, options)
        return LocalReranker(
            name=card.name,
            runner="classifier",
            details=f"{classifier.precision} on {classifier.device}",
            pairer=pairer,
            scorer=ClassifierScorer(EmbeddingEngine(classifier), worker),
        )

    sampler = YesOrNo(*(scoring.answers or _find_answers(card.name, card.tokenizer)))
    runner = load_runner(card.name, checkpoint, options)
    num_blocks = allocate_pool(card, [runner], ledger)
    engine = Engine(runner, sampler, num_blocks, max_running, drafts=False)
    pool = f"KV pool of {num_blocks * BLOCK_SIZE:,} tokens"
    return LocalReranker(
        name=card.name,
        runner=runner.name,
        details=f"{runner.precision} on {runner.device}, ranks by yes or no, {pool}",
        pairer=pairer,
        scorer=DecoderScorer(engine, worker),
    )


def _find_answers(name: str, tokenizer: Tokenizer) -> tuple[int, int]:
    yes, no = tokenizer.id_of("yes"), tokenizer.id_of("no")
    if yes is None or no is None:
        raise LoadError(
            f'{name} has no tokens "yes" and "no", so it is no Qwen3-Reranker. '
            'If it is a chat model, set task = "generate" in its [[models]] entry.'
        )
    return yes, no
