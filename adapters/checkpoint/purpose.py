"""What a checkpoint is for, told from its files."""

from typing import Literal, TypeAlias

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.recipe import is_embedder
from adapters.checkpoint.reranker import is_classifier, is_reranker

Purpose: TypeAlias = Literal["generate", "embed", "rerank", "transcribe"]


def purpose_of(checkpoint: Checkpoint) -> Purpose:
    if checkpoint.config.get("model_type") == "whisper":
        return "transcribe"
    if is_reranker(checkpoint):
        return "rerank"
    return "embed" if checkpoint.task == "auto" and is_embedder(checkpoint) else "generate"


def needs_runner(checkpoint: Checkpoint) -> bool:
    """It runs as a chat model does, with a KV pool. So does a reranker that says yes or no."""
    purpose = purpose_of(checkpoint)
    return purpose == "generate" or (purpose == "rerank" and not is_classifier(checkpoint))
