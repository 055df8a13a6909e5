"""Runs the workloads round by round, and lays out the figures."""

import random
import statistics
import sys
from collections.abc import Sequence

from gateway.commands.bench.target import Target, TargetError
from gateway.commands.bench.workloads import WORKLOADS

Rounds = list[float | None]  # one a round; None where the server failed


def measure(targets: Sequence[Target], workload: str, seeds: Sequence[int]) -> list[Rounds]:
    """Within a round every target gets the same prompts, and the order rotates between rounds."""
    figures: list[Rounds] = [[] for _ in targets]
    for number, seed in enumerate(seeds):
        for turn in range(len(targets)):
            index = (number + turn) % len(targets)
            figure: float | None
            try:
                figure = WORKLOADS[workload][0](targets[index], random.Random(f"{workload}{seed}"))
                outcome = f"{figure:.1f}"
            except TargetError as error:
                figure, outcome = None, error.message
            figures[index].append(figure)
            print(
                f"{workload}, round {number + 1}, {targets[index].label}: {outcome}",
                file=sys.stderr,
            )
    return figures


def render(targets: Sequence[Target], results: dict[str, list[Rounds]]) -> str:
    """A Markdown table of medians, with the range over the rounds in brackets."""
    letters = [chr(ord("A") + index) for index in range(len(targets))]
    rows = [["workload", "unit", *letters, *(f"A / {letter}" for letter in letters[1:])]]
    for workload, (first, *others) in results.items():
        ratios = [
            [a / b if a and b else None for a, b in zip(first, o, strict=True)] for o in others
        ]
        cells = [_spread(figures, 1) for figures in (first, *others)] + [
            _spread(r, 2) for r in ratios
        ]
        rows.append([workload, WORKLOADS[workload][1], *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    legend = [f"{letter}: {target.label}" for letter, target in zip(letters, targets, strict=True)]
    return "\n".join([*legend, "", *lines])


def _spread(figures: Rounds, digits: int) -> str:
    values = [figure for figure in figures if figure is not None]
    if not values:
        return "failed"
    cell = f"{statistics.median(values):.{digits}f}"
    if len(values) > 1:
        cell += f" ({min(values):.{digits}f}-{max(values):.{digits}f})"
    if num_failed := len(figures) - len(values):
        cell += f", {num_failed} failed"
    return cell
