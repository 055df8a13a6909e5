"""What a checkpoint is for, told from its files."""

from typing import Literal, TypeAlias

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.recipe import is_embedder
from adapters.checkpoint.reranker import is_classifier, is_qwen3_reranker, is_reranker

Purpose: TypeAlias = Literal["generate", "embed", "rerank", "transcribe"]


def purpose_of(checkpoint: Checkpoint) -> Purpose:
    """A language model that ranks by saying yes or no is run as any other that generates."""
    if checkpoint.config.get("model_type") == "whisper":
        return "transcribe"
    if is_reranker(checkpoint):
        is_language_model = is_qwen3_reranker(checkpoint) and not is_classifier(checkpoint)
        return "generate" if is_language_model else "rerank"
    return "embed" if checkpoint.task == "auto" and is_embedder(checkpoint) else "generate"
