"""How images cross the lower seam. Importing this module imports no torch and no numpy."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

# What the tower made of an image: float32, (1 + deep layers, slots, the text model's width), in
# numpy. The first rows stand in for the slots' embeddings, scaled as those would be. Each further
# set is added to the slots' stream after a layer, from the first layer on. For a family that only
# the `sequential` runner serves, they are whatever that runner needs.
Features: TypeAlias = Any
CACHE_BYTES = 256_000_000  # of a model's latest features. They count as its scratch


@dataclass(frozen=True, slots=True)
class Layout:
    """How an image of some size is written in a prompt."""

    text: str  # takes the place of the template's placeholder: the slots, and any markers
    num_slots: int  # tokens that are filled with features
    grid: tuple[int, int] | None = None  # rows and columns, where the slots' positions have axes
    is_indivisible: bool = False  # its slots see each other both ways


@dataclass(eq=False, slots=True)
class Picture:
    """An image at its place in a prompt.

    A span may start anywhere in it, and end anywhere unless it is indivisible.
    """

    slots: Sequence[int]  # their positions, ascending. Markers may lie between them
    layout: Layout
    features: Features | None = None  # they are there whenever a span has one of the slots

    @property
    def start(self) -> int:
        return self.slots[0]

    @property
    def end(self) -> int:
        return self.slots[-1] + 1

    def rows_within(self, start: int, end: int) -> range:
        """The indices of the slots that lie between these positions."""
        return range(bisect_left(self.slots, start), bisect_left(self.slots, end))


def rotary_positions(
    pictures: Sequence[Picture], start: int, end: int
) -> list[tuple[int, int, int]]:
    """Time, row and column of each token from `start` to `end`, as Qwen counts them.

    Text has the same number on all three. A grid takes up only as many as its longer side:

        token   a      b      slots of a 2 x 3 grid                      c
        time    0      1      2      2      2      2      2      2       5
        row     0      1      2      2      2      3      3      3       5
        column  0      1      2      3      4      2      3      4       5
    """
    positions: list[tuple[int, int, int]] = []
    saved = 0  # how far the count lags behind the tokens

    def add_text(until: int) -> None:
        numbers = range(start + len(positions) - saved, min(until, end) - saved)
        positions.extend((number, number, number) for number in numbers)

    for picture in pictures:
        if picture.layout.grid is None or picture.start >= end:
            continue
        add_text(picture.start)
        corner = picture.start - saved
        for index in picture.rows_within(start, end):
            row, column = divmod(index, picture.layout.grid[1])
            positions.append((corner, corner + row, corner + column))
        saved += len(picture.slots) - max(picture.layout.grid)
    add_text(end)
    return positions
