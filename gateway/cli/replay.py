"""Run requests of an audit log again, and say whether their outputs are the same to the byte."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", type=Path, help="the log")
    parser.add_argument(
        "request_ids", nargs="+", metavar="REQUEST_ID", help="as in a reply's x-request-id header"
    )
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")


def run(args: argparse.Namespace) -> int:
    from gateway.audit.finding import find_records
    from gateway.commands.replay.running import replay

    all_same = True
    for result in replay(find_records(args.path.absolute(), args.request_ids), args.config):
        record = result.record
        print(f"{record.request_id} ({record.task}, {record.model}): {result.verdict}", flush=True)
        for reason in result.reasons:
            print(f"  - {reason}")
        all_same = all_same and result.is_same
    return 0 if all_same else 1
