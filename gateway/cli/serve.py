"""Serve models behind the OpenAI API. Never downloads."""

import argparse

from gateway.settings import load_settings

FLAGS = {
    "host": ("HOST", "address to listen on (default 127.0.0.1)"),
    "port": ("PORT", "port to listen on (default 8000; 0 takes a free one)"),
    "max_context": ("N", "lower each model's window to N tokens"),
    "kv_memory": ("SIZE", "cap each model's KV pool, as in 2GiB"),
    "device": ("DEVICE", "auto, cpu, cuda, cuda:N or mps"),
    "dtype": ("DTYPE", "auto, float32, bfloat16 or float16"),
    "threads": ("N", "CPU threads (default: what the container's quota allows)"),
    "runner": ("RUNNER", "auto, fused, packed or sequential"),
    "quantize": ("FORMAT", "int8 or int4: quantise the weights as they load"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help="a folder, or a Hub id that is on this machine"
    )
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    parser.add_argument(
        "--alias",
        action="append",
        default=[],
        metavar="NAME=MODEL",
        help="serve MODEL under NAME too, which may be a glob",
    )
    for name, (metavar, text) in FLAGS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=text)
    parser.add_argument(
        "--count-only",
        action="store_const",
        const=True,
        help="load no weights and only count tokens; a MODEL may then be a tiktoken encoding",
    )


def run(args: argparse.Namespace) -> int:
    flags = {name: getattr(args, name) for name in (*FLAGS, "count_only")}
    settings = load_settings(args.config, args.models, flags, args.alias)

    from gateway.assets.encodings import NAMES
    from gateway.server import serve

    settings.encodings += [model.path for model in settings.models if model.path in NAMES]
    settings.models = [model for model in settings.models if model.path not in NAMES]
    return serve(settings)
