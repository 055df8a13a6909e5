"""Runs a batch from one file to another, for `inhouse batch`.

Results gather in OUT.partial. OUT is written at the end, whole and in the order of the input.
"""

import asyncio
import logging
import os
import shutil
import sys
from contextlib import aclosing
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec.structs import replace

from adapters.system.helpers import in_helper
from gateway.api.http import envelope, inner
from gateway.assets.store.streams import progress, sync_folder
from gateway.contract.errors import InvalidRequest
from gateway.server import collector
from gateway.server.app import create_app
from gateway.server.process import SWITCH_INTERVAL_S
from gateway.service.caller import Caller
from gateway.service.service import Service
from gateway.settings import Settings
from gateway.storage.data.folder import sync_file
from gateway.storage.memory import MemoryStorage
from gateway.work.background import Background
from gateway.work.batches.lines import InputLine, Survey, survey_of
from gateway.work.batches.results import ResultJournal
from gateway.work.batches.running import LineRunner, model_of, result_id
from gateway.work.foreman import Foreman

JOB = "the batch"


def run_batch(settings: Settings, source: Path, target: Path) -> tuple[int, int]:
    """Returns the number of lines, and of those that failed."""
    try:
        if target.exists() and not target.is_file():
            raise InvalidRequest(f"{target} is not a plain file. Name one for the results.")
        if target.is_symlink():  # or the link would be replaced, and its file stay empty
            target = Path(os.path.realpath(target))
        unfinished = target.with_name(f"{target.name}.partial")
        if not source.is_file():
            raise InvalidRequest(f"{source} is not a file. Save the requests in one, a line each.")
        survey = survey_of(source, None, replace(settings.limits, max_batch_lines=sys.maxsize))
        _check(source, survey)
        with FileLock(lock := target.with_name(f".{target.name}.lock"), timeout=0):
            is_copy = target.exists() and not unfinished.exists()
            num_copied = target.stat().st_size if is_copy else 0
            try:
                journal = _open_journal(unfinished, target)
                if lines := _lines_to_run(source, survey, journal):
                    asyncio.run(_run(settings, source, survey, lines, journal))
                _publish(survey, journal, target)
                unfinished.unlink()
            finally:
                lock.unlink(missing_ok=True)
                # A mere copy would bring its results back after the output is deleted.
                if unfinished.exists() and unfinished.stat().st_size <= num_copied:
                    unfinished.unlink()
    except Timeout as error:
        raise InvalidRequest(f"Another `inhouse batch` is writing {target}.") from error
    except OSError as error:
        raise InvalidRequest(
            f"{error.filename or target}: {error.strerror}. Mend that and run this again: the "
            "results so far are kept."
        ) from error
    return len(survey.lines), sum(not journal.entries[each].is_success for each in survey.lines)


def _check(source: Path, survey: Survey) -> None:
    if survey.faults:
        raise InvalidRequest(
            "\n  ".join([f"No line of {source} was run.", *(f.message for f in survey.faults)])
        )


def _open_journal(unfinished: Path, target: Path) -> ResultJournal:
    """A finished run's results count as a start."""
    if target.exists():
        earlier = ResultJournal(target)
        earlier.read()
        if earlier.num_bytes != target.stat().st_size:
            raise InvalidRequest(
                f"{target} is not a file of a batch's results. Name another, or delete it."
            )
        if not unfinished.exists():
            shutil.copy(target, unfinished)
    unfinished.touch()
    journal = ResultJournal(unfinished)
    journal.read()
    return journal


def _lines_to_run(source: Path, survey: Survey, journal: ResultJournal) -> list[InputLine]:
    """Those that have no result, that failed, or that have been edited since."""
    foreign = journal.entries.keys() - survey.lines.keys()
    if num_lost := sum(journal.entries[each].is_success for each in foreign):
        raise InvalidRequest(
            f"The output has results for {num_lost} lines that are not in {source}, which "
            "would be lost. Name another output, or delete it and its .partial file."
        )

    def is_done(line: InputLine) -> bool:
        entry = journal.entries.get(line.custom_id)
        return bool(
            entry and entry.is_success and entry.result_id == result_id(JOB, line.read(file))
        )

    with source.open("rb") as file:
        return [line for line in survey.running_order if not is_done(line)]


async def _run(
    settings: Settings, source: Path, survey: Survey, lines: list[InputLine], journal: ResultJournal
) -> None:
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    envelope.log.setLevel(logging.WARNING)  # the bar stands for a log line a request
    collector.relax()
    models = [replace(model, load="on_demand") for model in settings.models]
    settings = replace(settings, models=models, keys=[], api_key=None, api_key_file=None)
    service = Service(settings, MemoryStorage(settings.limits.max_stored_responses))
    send = partial(inner.post, create_app(service, Background(), Foreman(service), True))
    try:
        await service.start()
        caller = Caller(job=JOB)
        card = model_of(service, caller, survey)
        _check(source, survey)
        assert card is not None
        async with service.registry.lease(
            service.find(caller, card.name)
        ):  # or each line would fail
            with progress(
                source.name, len(survey.lines), "lines", len(survey.lines) - len(lines)
            ) as bar:
                async with aclosing(
                    LineRunner(service, caller, card, send).run(source, lines)
                ) as rounds:
                    async for results in rounds:
                        if results:
                            await in_helper(journal.append, results)
                        bar.update(len(results))
    finally:
        await service.close()


def _publish(survey: Survey, journal: ResultJournal, target: Path) -> None:
    whole = target.with_name(f".{target.name}.new")
    with whole.open("wb") as file:
        if target.exists():
            shutil.copymode(target, whole)
        file.writelines(journal.texts_of(journal.entries[each] for each in survey.lines))
        sync_file(file)
    whole.replace(target)
    sync_folder(target.parent)
