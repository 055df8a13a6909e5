"""Measure OpenAI-compatible servers; with several, compare the first with the others."""

import argparse
import os
import random

from gateway.settings.errors import SettingsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "urls",
        nargs="*",
        default=["http://127.0.0.1:8000/v1"],
        metavar="URL[#MODEL]",
        help="a base URL (default http://127.0.0.1:8000/v1); a key is read from OPENAI_API_KEY",
    )
    parser.add_argument(
        "--workloads", metavar="A,B", help="of solo, crowd, cold, rag, edit, extract (default: all)"
    )
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="default 3")
    parser.add_argument("--temperature", type=float, default=0, metavar="T", help="default 0")
    parser.add_argument(
        "--seed", type=int, metavar="N", help="default: a new one, so that no prompt is in a cache"
    )


def run(args: argparse.Namespace) -> int:
    from gateway.commands.bench.table import measure, render
    from gateway.commands.bench.target import Target
    from gateway.commands.bench.workloads import WORKLOADS

    names = args.workloads.split(",") if args.workloads else list(WORKLOADS)
    if unknown := [name for name in names if name not in WORKLOADS]:
        raise SettingsError(f"No workload '{unknown[0]}'. Choose from {', '.join(WORKLOADS)}.")
    if args.rounds < 1:
        raise SettingsError("--rounds must be 1 or more.")
    if not 0 <= args.temperature <= 2:
        raise SettingsError("--temperature must be from 0 to 2.")
    targets = [Target(url, os.environ.get("OPENAI_API_KEY"), args.temperature) for url in args.urls]
    for target in targets:
        target.ask("Say hello.", 8)
    seed = random.randrange(10**6) if args.seed is None else args.seed
    results = {name: measure(targets, name, range(seed, seed + args.rounds)) for name in names}
    print(f"Seed {seed}, {args.rounds} rounds.\n{render(targets, results)}")
    return int(any(None in figures for result in results.values() for figures in result))
