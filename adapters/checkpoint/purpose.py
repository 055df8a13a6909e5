"""What a checkpoint is for, told from its files."""

from typing import Literal, TypeAlias

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.recipe import is_embedder

Purpose: TypeAlias = Literal["generate", "embed", "rerank", "transcribe"]


def purpose_of(checkpoint: Checkpoint) -> Purpose:
    if checkpoint.config.get("model_type") == "whisper":
        return "transcribe"
    return "embed" if is_embedder(checkpoint) else "generate"
