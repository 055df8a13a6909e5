"""Each expert's two matrices, from whichever layout a checkpoint has them in."""

import numpy as np

from adapters.errors import UnsuitedRunner
from adapters.runners.fused.families.family import ExpertNames
from adapters.runners.fused.geometry import Experts
from adapters.runners.fused.source import MXFP4_BLOCK, Item, Items, Piece, TensorShapes


def expert_items(
    saved: ExpertNames, at: str, experts: Experts, width: int, shapes: TensorShapes
) -> Items:
    """`at` is the prefix of the layer's tensors, and `width` the model's."""
    if "{}" in saved.down:
        for number in range(experts.count):
            halves = [
                Piece(at + each.format(number), (experts.width, width)) for each in saved.gate_up
            ]
            yield f"experts.gate_ups.{number}", Item(halves)
            yield (
                f"experts.downs.{number}",
                Item([Piece(at + saved.down.format(number), (width, experts.width))]),
            )
        return

    gate_up = Piece(at + saved.gate_up[0], (experts.count, 2 * experts.width, width))
    down = Piece(at + saved.down, (experts.count, width, experts.width))
    if saved.is_interleaved:
        gate_up = gate_up._replace(rows=np.arange(2 * experts.width).reshape(-1, 2).T.ravel())
    # Qwen3-VL has inputs first too, under the same names as those that do not.
    is_turned = all(shapes.get(each.tensor) == _turned(each).shape for each in (gate_up, down))
    for field, piece in (("gate_ups", gate_up), ("downs", down)):
        items = {"": Item([_turned(piece) if is_turned else piece])}
        if f"{piece.tensor}_blocks" in shapes:
            items[""] = _in_mxfp4(piece)
        if f"{piece.tensor}_bias" in shapes:
            items[".bias"] = Item(
                [piece._replace(tensor=f"{piece.tensor}_bias", shape=piece.shape[:2])], "float32"
            )
        for number in range(experts.count):
            for suffix, item in items.items():
                pieces = [each._replace(expert=number) for each in item.pieces]
                yield f"experts.{field}.{number}{suffix}", item._replace(pieces=pieces)


def _turned(piece: Piece) -> Piece:
    count, num_out, num_in = piece.shape
    return piece._replace(shape=(count, num_in, num_out), is_transposed=True)


def _in_mxfp4(piece: Piece) -> Item:
    count, num_out, num_in = piece.shape
    if num_in % MXFP4_BLOCK:
        raise UnsuitedRunner(f"the {num_in} inputs of {piece.tensor} are no whole blocks of MXFP4")
    blocks = (count, num_out, num_in // MXFP4_BLOCK)
    codes = piece._replace(tensor=f"{piece.tensor}_blocks", shape=(*blocks, MXFP4_BLOCK // 2))
    return Item([codes, piece._replace(tensor=f"{piece.tensor}_scales", shape=blocks)], "mxfp4")
