"""Each expert's two matrices, from whichever layout a checkpoint has them in."""

import numpy as np

from adapters.errors import UnsuitedRunner
from adapters.runners.fused.families.family import ExpertNames
from adapters.runners.fused.geometry import Experts
from adapters.runners.fused.source import MXFP4_BLOCK, Excerpt, Operand, Operands, TensorShapes


def expert_operands(
    saved: ExpertNames, at: str, experts: Experts, width: int, shapes: TensorShapes
) -> Operands:
    """`at` is the prefix of the layer's tensors, and `width` the model's."""
    if "{}" in saved.down:
        for number in range(experts.count):
            halves = [
                Excerpt(at + each.format(number), (experts.width, width)) for each in saved.gate_up
            ]
            yield f"experts.gate_ups.{number}", Operand(halves)
            yield (
                f"experts.downs.{number}",
                Operand([Excerpt(at + saved.down.format(number), (width, experts.width))]),
            )
        return

    gate_up = Excerpt(at + saved.gate_up[0], (experts.count, 2 * experts.width, width))
    down = Excerpt(at + saved.down, (experts.count, width, experts.width))
    if saved.is_interleaved:
        gate_up = gate_up._replace(rows=np.arange(2 * experts.width).reshape(-1, 2).T.ravel())
    # Qwen3-VL has inputs first too, under the same names as those that do not.
    is_turned = all(shapes.get(each.tensor) == _turned(each).shape for each in (gate_up, down))
    for field, excerpt in (("gate_ups", gate_up), ("downs", down)):
        operands = {"": Operand([_turned(excerpt) if is_turned else excerpt])}
        if f"{excerpt.tensor}_blocks" in shapes:
            operands[""] = _in_mxfp4(excerpt)
        if f"{excerpt.tensor}_bias" in shapes:
            operands[".bias"] = Operand(
                [excerpt._replace(tensor=f"{excerpt.tensor}_bias", shape=excerpt.shape[:2])],
                "float32",
            )
        for number in range(experts.count):
            for suffix, operand in operands.items():
                excerpts = [each._replace(expert=number) for each in operand.excerpts]
                yield f"experts.{field}.{number}{suffix}", operand._replace(excerpts=excerpts)


def _turned(excerpt: Excerpt) -> Excerpt:
    count, num_out, num_in = excerpt.shape
    return excerpt._replace(shape=(count, num_in, num_out), is_transposed=True)


def _in_mxfp4(excerpt: Excerpt) -> Operand:
    count, num_out, num_in = excerpt.shape
    if num_in % MXFP4_BLOCK:
        raise UnsuitedRunner(
            f"the {num_in} inputs of {excerpt.tensor} are no whole blocks of MXFP4"
        )
    blocks = (count, num_out, num_in // MXFP4_BLOCK)
    codes = excerpt._replace(tensor=f"{excerpt.tensor}_blocks", shape=(*blocks, MXFP4_BLOCK // 2))
    return Operand(
        [codes, excerpt._replace(tensor=f"{excerpt.tensor}_scales", shape=blocks)], "mxfp4"
    )
