"""Quantise models ahead of time, into the cache that `serve` maps them from."""

import argparse

from gateway.cli.serve import FLAGS
from gateway.settings import load_settings

OWN_FLAGS = {name: FLAGS[name] for name in ("device", "threads", "draft")}
OWN_FLAGS["quantize"] = ("FORMAT", "int8 or int4")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="MODEL", help="as for `inhouse serve`")
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    for name, (metavar, text) in OWN_FLAGS.items():
        parser.add_argument(f"--{name}", metavar=metavar, help=text)


def run(args: argparse.Namespace) -> int:
    settings = load_settings(args.config, args.models, {n: getattr(args, n) for n in OWN_FLAGS})

    from gateway.commands.prepare import prepare_all

    for line in prepare_all(settings):
        print(line, flush=True)
    return 0
