"""Serve models behind the OpenAI API. Never downloads."""

import argparse

from gateway.server import collector, logs
from gateway.settings import Settings, load_settings
from gateway.settings.schema import ENCODINGS

FLAGS = {
    "host": ("HOST", "address to listen on (default 127.0.0.1)"),
    "port": ("PORT", "port to listen on (default 8000; 0 takes a free one)"),
    "max_context": ("N", "lower each model's window to N tokens"),
    "kv_memory": ("SIZE", "cap each model's KV pool, as in 2GiB"),
    "device": ("DEVICE", "auto, cpu, cuda, cuda:N or mps"),
    "dtype": ("DTYPE", "auto, float32, bfloat16 or float16"),
    "threads": ("N", "CPU threads (default: what the container's quota allows)"),
    "runner": ("RUNNER", "auto, fused, packed or sequential"),
    "quantize": ("FORMAT", "int8, int4, bnb-8bit or bnb-4bit: quantise the weights as they load"),
    "draft": ("MODEL", "a smaller model of the same vocabulary, whose guesses save time"),
    "api_key": ("KEY", "require this key; INHOUSE_API_KEY keeps it out of the process list"),
    "api_key_file": ("FILE", "require the key in this file"),
    "log_format": ("FORMAT", "text or json"),
}
SWITCHES = {
    "allow_anonymous": "listen beyond loopback with no API key",
    "count_only": "load no weights and only count tokens; a MODEL may then be a tiktoken encoding",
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
    for name, text in SWITCHES.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", action="store_const", const=True, help=text
        )


def run(args: argparse.Namespace) -> int:
    def read_settings() -> Settings:
        flags = {name: getattr(args, name) for name in (*FLAGS, *SWITCHES)}
        settings = load_settings(args.config, args.models, flags, args.alias)
        named = [m for m in settings.models if m.path in ENCODINGS and not m.upstream]
        settings.encodings += [model.path for model in named]
        settings.models = [model for model in settings.models if model not in named]
        return settings

    settings = read_settings()
    logs.configure(as_json=settings.log_format == "json")
    collector.relax()

    from gateway.server.process import serve

    return serve(settings, read_settings)
