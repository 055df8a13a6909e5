"""A stored batch, from `validating` to its output files.

Results are appended to a journal, and then a transaction records the journal's new length together
with the counts. After a kill, what lies past that length is written over. So each line has exactly
one result.
"""

from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from adapters.system.helpers import in_helper
from gateway.contract.ids import new_id
from gateway.models.card import Card
from gateway.service.caller import Caller
from gateway.service.service import Service
from gateway.storage.data.faults import QuotaExceeded, disk_faults, unusable
from gateway.storage.data.incoming import Incoming
from gateway.storage.data.shelf import Shelf
from gateway.storage.data.things import KeptBatch, KeptBatchFile, KeptFile, LineFault, now
from gateway.work.batches.lines import Survey, survey_of
from gateway.work.batches.results import LineResult, NotRun, ResultJournal, tally_up
from gateway.work.batches.running import LineRunner, SendLine, model_of
from gateway.work.patience import patiently

T = TypeVar("T")

UNLIMITED = 2**62
WHY_NOT_RUN = {
    "cancelled": "The batch was cancelled before this line had run.",
    "expired": "The batch's time, limits.max_batch_age, ended before this line had run.",
    "failed": "The batch failed before this line had run. Its 'errors' say why.",
}


def is_over(batch: KeptBatch) -> bool:
    """Whether no more of its lines may run. Any server can then write its files."""
    is_open = batch.status in ("validating", "in_progress")
    return not is_open or bool(batch.faults) or now() >= batch.deadline


class BatchJob:
    def __init__(self, service: Service, caller: Caller, batch: KeptBatch, send: SendLine) -> None:
        self._service, self._caller, self._send = service, caller, send
        self._batch = batch  # as the last transaction left it

    async def run(self) -> None:
        path = await self._transact(partial(self._path_of, KeptBatchFile.INPUT))
        limits = self._service.settings.limits
        if self._batch.model:  # it has passed them once, and they may have been lowered since
            limits = replace(limits, max_batch_lines=UNLIMITED, max_body=UNLIMITED)
        survey = await in_helper(survey_of, path, self._batch.endpoint, limits)
        if not self._batch.model:
            is_wanted = not (survey.faults or is_over(self._batch))
            card = model_of(self._service, self._caller, survey) if is_wanted else None
            await patiently(partial(self._begin, survey, card))
        if not self._batch.is_job:
            return
        journal = await self._open_journal()
        if not is_over(self._batch):
            await self._run_lines(path, survey, journal)
        await patiently(partial(self._finish, survey, journal))

    async def _begin(self, survey: Survey, card: Card | None) -> None:
        def begin(results: Incoming, shelf: Shelf, batch: KeptBatch) -> None:
            if survey.faults:
                batch.faults = survey.faults
                return _end(shelf, batch, "failed")
            batch.model, batch.tally.total = card.name if card else None, len(survey.lines)
            if batch.status == "validating" and card:
                batch.reach("in_progress")
            if not shelf.find(KeptBatchFile, KeptBatchFile.RESULTS, batch.id):
                shelf.add(
                    KeptBatchFile(id=KeptBatchFile.RESULTS, parent=batch.id), results, is_owed=True
                )

        async with self._service.depot.receiving(self._caller.key, freed=None) as results:
            await in_helper(results.seal)
            await self._change(partial(begin, results))

    async def _open_journal(self) -> ResultJournal:
        def find(shelf: Shelf) -> tuple[Path, int]:
            results = shelf.get(KeptBatchFile, KeptBatchFile.RESULTS, self._batch.id)
            return shelf.path_of(results), results.blob_bytes

        path, num_bytes = await self._transact(find)
        journal = ResultJournal(path)
        await in_helper(journal.read, num_bytes)
        if journal.num_bytes != num_bytes:
            cure = "The operator should restore the folder from a backup."
            raise unusable(f"the results of {self._batch.id} are damaged", cure)
        return journal

    async def _run_lines(self, path: Path, survey: Survey, journal: ResultJournal) -> None:
        card = self._service.find(self._caller.aside(), self._batch.model).card
        lines = [line for line in survey.running_order if line.custom_id not in journal.entries]
        runner = LineRunner(self._service, self._caller, card, self._send)
        async with aclosing(runner.run(path, lines)) as rounds:
            async for results in rounds:
                await self._record(journal, results)
                if is_over(self._batch):
                    break

    async def _record(self, journal: ResultJournal, results: list[LineResult]) -> None:
        """With no results, it only learns whether the batch has been cancelled."""
        quota, tally = self._service.depot.quota_of(self._caller.key), replace(self._batch.tally)

        def write() -> None:
            with disk_faults():
                journal.append(results)
            tally_up(tally, results)

        def commit(shelf: Shelf, batch: KeptBatch) -> None:
            kept = shelf.get(KeptBatchFile, KeptBatchFile.RESULTS, batch.id)
            kept.blob_bytes, batch.tally = journal.num_bytes, tally
            shelf.save(kept)
            if shelf.usage() > quota and len(journal.entries) < tally.total:
                batch.faults = [LineFault("quota_exceeded", QuotaExceeded(quota).message)]

        if results:
            await patiently(partial(in_helper, write))
            await patiently(partial(self._change, commit))
        else:
            self._batch = await self._transact(lambda shelf: shelf.get(KeptBatch, self._batch.id))

    async def _finish(self, survey: Survey, journal: ResultJournal) -> None:
        def settle(shelf: Shelf, batch: KeptBatch) -> None:
            if batch.status != "cancelling" and "finalizing" not in batch.reached:
                batch.reach("finalizing")

        def publish(output: Incoming, errors: Incoming, shelf: Shelf, batch: KeptBatch) -> None:
            batch.output_file_id = _add_file(shelf, batch, "output", output)
            batch.error_file_id = _add_file(shelf, batch, "error", errors)
            batch.tally.failed = batch.tally.total - batch.tally.completed
            _end(shelf, batch, status)

        await self._change(settle)
        status = _last_status(self._batch, is_whole=len(journal.entries) == len(survey.lines))
        receiving = partial(self._service.depot.receiving, self._caller.key, freed=None)
        async with receiving() as output, receiving() as errors:
            await in_helper(_write_files, survey, journal, status, output, errors)
            await self._change(partial(publish, output, errors))

    async def _change(self, change: Callable[[Shelf, KeptBatch], None]) -> None:
        def read_and_save(shelf: Shelf) -> KeptBatch:
            batch = shelf.get(KeptBatch, self._batch.id)
            change(shelf, batch)
            shelf.save(batch)
            return batch

        self._batch = await self._service.depot.run(self._caller.key, read_and_save)

    async def _transact(self, work: Callable[[Shelf], T]) -> T:
        return await patiently(partial(self._service.depot.run, self._caller.key, work))

    def _path_of(self, name: str, shelf: Shelf) -> Path:
        self._batch = shelf.get(KeptBatch, self._batch.id)
        return shelf.path_of(shelf.get(KeptBatchFile, name, self._batch.id))


def _last_status(batch: KeptBatch, is_whole: bool) -> str:
    if batch.status == "cancelling":
        return "cancelled"
    return "completed" if is_whole else "failed" if batch.faults else "expired"


def _write_files(
    survey: Survey, journal: ResultJournal, status: str, output: Incoming, errors: Incoming
) -> None:
    """In the order of the input."""
    entries = [journal.entries.get(custom_id) for custom_id in survey.lines]
    texts = journal.texts_of(filter(None, entries))
    for line, entry in zip(survey.lines.values(), entries, strict=True):
        if entry:
            (output if entry.is_success else errors).write(next(texts))
        else:
            why = NotRun(f"batch_{status}", WHY_NOT_RUN[status])
            errors.write(LineResult.of(new_id("batch_req_"), line, why).encode())
    output.seal()
    errors.seal()


def _add_file(shelf: Shelf, batch: KeptBatch, kind: str, blob: Incoming) -> str | None:
    if not blob.num_bytes:
        return None
    file = KeptFile.new(f"{batch.id}_{kind}.jsonl", "batch_output", batch.output_lasts_s)
    shelf.add(file, blob, is_owed=True)
    return file.id


def _end(shelf: Shelf, batch: KeptBatch, status: str) -> None:
    batch.reach(status)
    batch.is_job = False
    shelf.empty(batch)
