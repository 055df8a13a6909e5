"""Puts a reranker's backend together from its card and weights."""

import logging

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.reranker import Scoring
from adapters.errors import LoadError
from adapters.options import LoadOptions
from adapters.runners.loading import load_classifier
from adapters.sampling.yes_or_no import YesOrNo
from adapters.text.tokenizers import Tokenizer
from gateway.engine.embedding import EmbeddingEngine
from gateway.engine.worker import Worker
from gateway.generation.local import LocalGenerator
from gateway.models.assembly import with_passages
from gateway.models.card import Card
from gateway.models.provenance import encoder_parts
from gateway.reranking.frames import QuestionFrame, TokenizerFrame
from gateway.reranking.local import LocalReranker, RankingGenerator
from gateway.reranking.pairs import Pairer
from gateway.reranking.scorers import ClassifierScorer, DecoderScorer

log = logging.getLogger(__name__)


def assemble_reranker(
    card: Card, checkpoint: Checkpoint, options: LoadOptions, worker: Worker
) -> LocalReranker:
    if card.settings.quantize != options.quantize:
        log.warning(
            "%s: quantize = %s does not apply, since scores would move against any threshold. A "
            "cross-encoder takes int8 or int4, and only in its own [[models]] entry.",
            *(card.name, card.settings.quantize),
        )
    scoring, options = Scoring.read(checkpoint), with_passages(card, options)
    pairer = _pairer(card, scoring)
    classifier = load_classifier(card.name, checkpoint, scoring.window, options)
    return LocalReranker(
        name=card.name,
        runner="classifier",
        details=f"{classifier.precision} on {classifier.device}",
        fingerprint_parts=encoder_parts(card, checkpoint, classifier),
        pairer=pairer,
        scorer=ClassifierScorer(EmbeddingEngine(classifier), worker),
    )


def with_ranking(generator: LocalGenerator, card: Card, checkpoint: Checkpoint) -> RankingGenerator:
    """For a language model that ranks by saying yes or no. Both tasks share its engine."""
    scoring, engine = Scoring.read(checkpoint), generator.engine
    yes, no = scoring.answers or _find_answers(card.name, generator.tokenizer)
    engine.sample = YesOrNo(yes, no, engine.sample)
    generator.details += ", ranks by yes or no"
    reranker = LocalReranker(
        name=card.name,
        runner=generator.runner,
        details=generator.details,
        fingerprint_parts=generator.fingerprint_parts,
        pairer=_pairer(card, scoring),
        scorer=DecoderScorer(engine, generator.worker),
    )
    return RankingGenerator(**vars(generator), reranker=reranker)


def _pairer(card: Card, scoring: Scoring) -> Pairer:
    assert isinstance(card.tokenizer, Tokenizer) and card.window is not None
    frame = (QuestionFrame if scoring.asks_yes_or_no else TokenizerFrame)(scoring, card.tokenizer)
    return Pairer(card.settings, frame, min(card.window, scoring.window))


def _find_answers(name: str, tokenizer: Tokenizer) -> tuple[int, int]:
    yes, no = tokenizer.id_of("yes"), tokenizer.id_of("no")
    if yes is None or no is None:
        raise LoadError(
            f'{name} has no tokens "yes" and "no", so it is no Qwen3-Reranker. '
            'If it is a chat model, set task = "generate" in its [[models]] entry.'
        )
    return yes, no
