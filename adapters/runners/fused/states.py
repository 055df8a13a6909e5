"""The states of the recurrent layers, and each sequence's journal. See `core/recurrence.h`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from adapters.runner import Span, Step
from adapters.runners.fused import native
from adapters.runners.fused.geometry import Geometry
from adapters.runners.fused.layers import bare_recurrence
from adapters.runners.fused.structs import CLayer, CModel, CRun, CSave, CStep


@dataclass(slots=True)
class Journal:
    """What the recurrent layers were given from `start`, where the state is, to `end`."""

    start: int
    end: int
    rows: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))


class States:
    def __init__(self, core: native.Core, geometry: Geometry) -> None:
        # By layer: where its share starts in a state, and in a journal's row.
        self._offsets: dict[int, tuple[int, int]] = {}
        self.state_bytes = self._row_bytes = self._num_slots = 0
        for index, recurrence in geometry.recurrences.items():
            self._offsets[index] = self.state_bytes // 4, self._row_bytes // 4
            self.state_bytes += core.state_bytes(bare_recurrence(recurrence))
            self._row_bytes += 4 * recurrence.projected_width
        self._journals: dict[int, Journal] = {}  # by sequence

    def allocate(self, num_slots: int, model: CModel, layers: dict[int, CLayer]) -> None:
        self._slots = native.allocate(num_slots * self.state_bytes, huge_pages=True)
        self._num_slots, self._start = num_slots, self._slots.ctypes.data
        model.journal_width = self._row_bytes // 4
        for index, offsets in self._offsets.items():
            recurrence = layers[index].mixer.recurrence
            recurrence.state_offset, recurrence.journal_offset = offsets

    def plan(self, step: Step) -> list[CRun]:
        return [self._run_of(span) for span in step] if self._offsets else []

    def record(self, step: Step) -> None:
        """Once the core has done the runs."""
        for span in step if self._offsets else ():
            if span.state:
                journal = self._journals[span.sequence_id]
                journal.start, journal.end = min(span.state.settled, span.end), span.end

    def release(self, sequence_id: int) -> None:
        self._journals.pop(sequence_id, None)

    def _run_of(self, span: Span) -> CRun:
        if (plan := span.state) is None:
            return fresh_run(span)
        if span.start == 0 or plan.origin is not None:
            self._journals[span.sequence_id] = Journal(span.start, span.start)
        journal = self._journals[span.sequence_id]
        first, settled = journal.start, min(plan.settled, span.end)
        assert first <= span.start <= journal.end and first <= settled
        assert all(first < position <= settled for position in plan.snapshots)

        if (num_bytes := (span.end - settled) * self._row_bytes) > len(journal.rows):
            longer = native.allocate(num_bytes)
            longer[: len(journal.rows)] = journal.rows
            journal.rows = longer
        places = [*sorted(plan.snapshots.items()), (settled, plan.slot)]
        saves = [CSave(self._address(slot), position - first) for position, slot in places]
        source = plan.slot if plan.origin is None else plan.origin
        return CRun(
            state=self._address(source) if first else None,
            journal=journal.rows.ctypes.data,
            saves=(CSave * len(saves))(*saves),
            n_saves=len(saves),
            n_rows=span.end - first,
            n_replayed=span.start - first,
            n_settled=settled - first,
        )

    def _address(self, slot: int) -> int:
        assert 0 <= slot < self._num_slots
        return self._start + slot * self.state_bytes


def fresh_run(span: Span) -> CRun:
    """Of a whole sequence, of which nothing is kept."""
    assert span.start == 0
    return CRun(n_rows=len(span.tokens), n_settled=len(span.tokens))


def add_runs(step: CStep, runs: Sequence[CRun]) -> CStep:
    first_row = 0
    for run in runs:
        run.first_row, first_row = first_row, first_row + run.n_rows
    step.n_runs, step.runs = len(runs), (CRun * len(runs))(*runs)
    return step
