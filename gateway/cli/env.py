"""Print the variables that point OpenAI clients and tiktoken at this machine."""

import argparse
import logging
import shlex

from gateway.settings import load_settings

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a TOML file; see `inhouse config`")
    parser.add_argument("--shell", choices=["sh", "powershell"], default="sh")


def run(args: argparse.Namespace) -> int:
    from adapters.text.encodings import FILES
    from gateway.assets.store.reading import Store

    settings = load_settings(args.config)
    store = Store(settings)
    if not FILES.keys() & store.index().assets.keys():
        log.warning("The store has no encoding yet. Run `inhouse pull cl100k_base`, or import one.")
    variables = {
        "TIKTOKEN_CACHE_DIR": str(store.tiktoken_folder),
        "OPENAI_BASE_URL": f"{settings.own_url(settings.host, settings.port)}/v1",
    }
    for name, value in variables.items():
        if args.shell == "sh":
            print(f"export {name}={shlex.quote(value)}")
        else:
            print("$env:{} = '{}'".format(name, value.replace("'", "''")))
    return 0
