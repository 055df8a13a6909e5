"""Check that no record of an audit log was changed, removed or reordered."""

import argparse
import re
import sys
from contextlib import suppress
from pathlib import Path

from gateway.contract.errors import AuditError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    verify = actions.add_parser("verify", help=__doc__, description=__doc__)
    verify.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        type=Path,
        help="the log, and any older files of it that do not lie beside it",
    )
    verify.add_argument("--hash", help="one that this printed before; the log must still have it")


def run(args: argparse.Namespace) -> int:
    from gateway.audit.chain import BEFORE_FIRST
    from gateway.audit.files import LogFiles, is_side_file
    from gateway.audit.verifying import verify

    noted = None if args.hash is None else args.hash.strip().lower()
    if noted is not None and not re.fullmatch(r"[0-9a-f]{64}", noted):
        raise AuditError(f"--hash takes the 64 hex digits that this printed, not {args.hash!r}.")
    paths = [path for path in args.paths if not is_side_file(path)] or args.paths  # from a glob
    logs, head = [LogFiles(path.absolute()) for path in paths], BEFORE_FIRST
    for log in logs:  # first, since a server may be writing
        with suppress(OSError):
            head = max(head, log.read_head())
    verdict = verify({path.resolve() for log in logs for path in log.present()}, head, noted)

    for note in verdict.notes:
        print(f"note: {note}", file=sys.stderr)
    for fault in verdict.faults:
        print(f"error: {fault}", file=sys.stderr)
    if verdict.faults:
        return 1
    names = ", ".join(path.name for path in verdict.files)
    noun = "record" if verdict.num_records == 1 else "records"
    summary = f"The chain of {verdict.num_records:,} {noun} in {names} is whole."
    print(f"{summary} Note its newest hash elsewhere:", file=sys.stderr, flush=True)
    print(verdict.newest.hash)
    return 0
