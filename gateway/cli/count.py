"""Count the tokens in files or standard input, as wc counts words."""

import argparse
import sys
from contextlib import nullcontext
from pathlib import Path

from adapters.errors import AdapterError
from gateway.contract.errors import InvalidRequest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="- or none reads standard input")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--model", metavar="M", help="a local model, or one of OpenAI's")
    choice.add_argument("--encoding", metavar="E", help="default: the config's first")
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")


def run(args: argparse.Namespace) -> int:
    from gateway.commands.count import choose_counter, decode_blocks

    count = choose_counter(args.config, args.model, args.encoding)
    total, status = 0, 0
    for name in args.files or ["-"]:
        try:
            with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as stream:
                num_tokens = count(decode_blocks(stream))
        except (OSError, InvalidRequest, AdapterError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            print(f"error: {'standard input' if name == '-' else name}: {reason}", file=sys.stderr)
            status = 1
            continue
        total += num_tokens
        print(f"{num_tokens:8} {name}" if args.files else num_tokens)
    if len(args.files) > 1:
        print(f"{total:8} total")
    return status
