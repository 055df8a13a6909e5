"""The `packed` runner: any transformers decoder with plain attention, on any device."""

from adapters.runners.hf.packed.runner import PackedRunner

__all__ = ["PackedRunner"]
