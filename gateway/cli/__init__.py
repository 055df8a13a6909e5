"""The `inhouse` command. Each module here is one subcommand, with `add_arguments` and `run`.

Heavy imports belong inside `run`, so that `--help` is instant.
"""

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence

from adapters.errors import InhouseError
from gateway import __version__

COMMANDS = {
    "serve": "serve",
    "pull": "pull",
    "bundle": "bundle",
    "import": "import_",
    "list": "list_",
    "remove": "remove",
    "rollback": "rollback",
    "prepare": "prepare",
    "doctor": "doctor",
    "sbom": "sbom",
    "audit": "audit",
    "replay": "replay",
    "count": "count",
    "batch": "batch",
    "env": "env",
    "key": "key",
    "bench": "bench",
    "config": "config",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if "serve" in argv[:1] and hasattr(signal, "SIGHUP"):
        # First of all, since it would end the process. It waits until the server can act on it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    from gateway.server import logs

    parser = argparse.ArgumentParser(
        prog="inhouse", description="The OpenAI API, served from local models."
    )
    parser.add_argument("--version", action="version", version=f"inhouse {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module_name in COMMANDS.items():
        module = importlib.import_module(f"gateway.cli.{module_name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)

    logs.configure()
    try:
        return int(args.run(args))
    except InhouseError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
