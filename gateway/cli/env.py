"""Print the settings that point OpenAI clients and tiktoken, or one program, at this machine."""

import argparse
import logging
import os

from gateway.settings import Settings, load_settings
from gateway.settings.errors import SettingsError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    parser.add_argument("--shell", choices=["sh", "powershell"], default="sh")
    parser.add_argument(
        "--for",
        dest="client",
        choices=["codex", "claude", "continue", "lm-eval"],
        help="this client's settings, from the running server; a key is read from OPENAI_API_KEY",
    )
    parser.add_argument("--url", help="with --for: the server's address (default: the config's)")
    parser.add_argument("--model", help="with --for: default the first that generates")


def run(args: argparse.Namespace) -> int:
    if not args.client and (args.url is not None or args.model is not None):
        raise SettingsError("--url and --model go with --for. Name a client, or leave them out.")
    settings = load_settings(args.config)
    print(_for_client(args, settings) if args.client else _for_libraries(args, settings))
    return 0


def _for_libraries(args: argparse.Namespace, settings: Settings) -> str:
    from adapters.text.encodings import FILES
    from gateway.assets.store.reading import Store
    from gateway.commands.env.quoting import assignments

    store = Store(settings)
    if not FILES.keys() & store.index().assets.keys():
        log.warning("The store has no encoding yet. Run `inhouse pull cl100k_base`, or import one.")
    variables = {
        "TIKTOKEN_CACHE_DIR": str(store.tiktoken_folder),
        "OPENAI_BASE_URL": f"{settings.own_url(settings.host, settings.port)}/v1",
    }
    return assignments(variables, args.shell)


def _for_client(args: argparse.Namespace, settings: Settings) -> str:
    from gateway.commands.env.clients import settings_for
    from gateway.commands.env.quoting import KEY_VARIABLE
    from gateway.commands.env.running import RunningServer

    url = settings.own_url(settings.host, settings.port) if args.url is None else args.url
    server = RunningServer(url, os.environ.get(KEY_VARIABLE), settings.tls_cert)
    return settings_for(args.client, server, server.generator(args.model), args.shell)
