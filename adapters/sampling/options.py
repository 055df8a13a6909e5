"""The sampling fields as people give them: each in its range, and any of them unset."""

from dataclasses import replace
from typing import Annotated

from msgspec import Meta, Struct

from adapters.runner import Sampling

Proportion = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]


class SamplingOptions(Struct, kw_only=True):
    """The sampling fields that both a request and a model's settings can give. None is unset."""

    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Proportion | None = None
    top_k: Annotated[int, Meta(ge=-1)] | None = None  # 0 and -1 both mean no limit
    min_p: Proportion | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None


def overlay(sampling: Sampling, options: SamplingOptions) -> Sampling:
    # Zero asks for greedy decoding, so only None leaves a value as it was.
    values = {key: getattr(options, key) for key in SamplingOptions.__struct_fields__}
    return replace(sampling, **{key: value for key, value in values.items() if value is not None})
