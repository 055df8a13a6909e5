"""Download models and tiktoken encodings into the store."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="MODEL[@REVISION] or an encoding (default: all that the config names)",
    )
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    parser.add_argument("--tokenizer-only", action="store_true", help="leave out the weights")
    parser.add_argument(
        "--missing",
        action="store_true",
        help="fetch only what is not on this machine, and do not look for updates",
    )


def run(args: argparse.Namespace) -> int:
    from gateway.assets.fetch.gather import pull_all
    from gateway.assets.fetch.wanted import Wanted

    wanted = Wanted.read(args.config, args.names)
    for line in pull_all(wanted, weights=not args.tokenizer_only, only_missing=args.missing):
        print(line, flush=True)
    return 0
