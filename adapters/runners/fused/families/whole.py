"""A whole decoder's operands, wherever in its checkpoint the text model lies."""

import numpy as np

from adapters.checkpoint.tensors import Tensors
from adapters.checkpoint.wrappers import is_in_tower
from adapters.runners.fused.families.design import Design
from adapters.runners.fused.families.operands import LayerOperands, norm
from adapters.runners.fused.source import Excerpt, Operand, Operands, Source, TensorShapes

PREFIXES = ("model.", "model.language_model.", "language_model.model.", "model.text_model.")
HEADS = ("lm_head.weight", "language_model.lm_head.weight")
TABLE = "embed_tokens.weight"
SAMPLED_ROWS = 32


def decoder_source(tensors: Tensors, design: Design) -> Source:
    shapes = tensors.shapes
    prefix = next((each for each in PREFIXES if each + TABLE in shapes), PREFIXES[0])
    head = next((each for each in HEADS if each in shapes), HEADS[0])
    is_tied = design.may_tie_head and not _has_own_head(tensors, prefix + TABLE, head)
    unused: tuple[str, ...] = ("mtp.",)  # layers that only draft
    for index, attention in design.geometry.attentions.items():
        if attention.lender is not None:  # it was saved with keys' and values' weights all the same
            unused += tuple(f"{prefix}layers.{index}.self_attn.{kind}_" for kind in "kv")

    def is_spare(name: str) -> bool:
        return name == head or name.startswith(unused) or is_in_tower(name) or "inv_freq" in name

    operands = list_operands(design, shapes, prefix, None if is_tied else head)
    return Source(tensors, design.geometry, dict(operands), is_spare)


def list_operands(design: Design, shapes: TensorShapes, prefix: str, head: str | None) -> Operands:
    """The tables come first. They are the largest, and are so read while little else is held."""
    geometry = design.geometry
    table = Excerpt(prefix + TABLE, (geometry.vocab_size, geometry.width))
    if geometry.reminder_width:
        shape = (geometry.vocab_size, len(geometry.layers) * geometry.reminder_width)
        yield "reminders", Operand([Excerpt(f"{prefix}embed_tokens_per_layer.weight", shape)])
    if head:
        yield "embedding", Operand([table])
    yield "head", Operand([table._replace(tensor=head or table.tensor)])
    yield "final_gain", norm(design.names, prefix + design.names.final_norm, geometry.width)
    for index in range(len(geometry.layers)):
        for field, operand in LayerOperands(geometry, design.names, shapes, prefix, index):
            yield f"{index}.{field}", operand


def _has_own_head(tensors: Tensors, embedding: str, head: str) -> bool:
    """Whatever the config says, as in transformers. Some checkpoints hold a mere copy there."""
    if head not in tensors.shapes or tensors.shapes[head] != tensors.shapes.get(embedding):
        return head in tensors.shapes
    rows = np.linspace(0, tensors.shapes[head][0] - 1, SAMPLED_ROWS, dtype=int).tolist()
    return not all(
        np.array_equal(tensors.read(head, row), tensors.read(embedding, row)) for row in rows
    )
