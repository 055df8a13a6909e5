"""The `packed` runner: any transformers decoder with plain attention, on any device."""

from adapters.packed.runner import PackedRunner

__all__ = ["PackedRunner"]
