"""Run a file of requests, as /v1/batches does, with no server. Run it again to resume."""

import argparse
import sys
from pathlib import Path

from gateway.cli.serve import FLAGS
from gateway.settings import load_settings

OWN_FLAGS = (
    "max_context",
    "kv_memory",
    "device",
    "dtype",
    "threads",
    "runner",
    "quantize",
    "draft",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input", metavar="IN", type=Path, help="JSON lines, as for OpenAI's batches"
    )
    parser.add_argument(
        "-o", "--output", metavar="OUT", type=Path, required=True, help="a result for each line"
    )
    parser.add_argument(
        "--model", action="append", default=[], help="one to load, as for `inhouse serve`"
    )
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    for name in OWN_FLAGS:
        parser.add_argument(
            f"--{name.replace('_', '-')}", metavar=FLAGS[name][0], help=FLAGS[name][1]
        )


def run(args: argparse.Namespace) -> int:
    settings = load_settings(
        args.config, args.model, {name: getattr(args, name) for name in OWN_FLAGS}
    )

    from gateway.commands.batch import run_batch

    num_lines, num_failed = run_batch(settings, args.input, args.output)
    print(f"{args.output} has {num_lines} results.", file=sys.stderr)
    if num_failed:
        print(
            f"error: {num_failed} of them failed, and have their 'line' and the reason. "
            "Mend those lines and run this again: the others are kept.",
            file=sys.stderr,
        )
    return 1 if num_failed else 0
