"""Make an API key, and print the lines to add to the config file."""

import argparse
import re

from gateway.service.keys import hash_of, new_secret
from gateway.settings.errors import SettingsError
from gateway.settings.schema import KEY_NAME


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="who it is for; logs and metrics show this")


def run(args: argparse.Namespace) -> int:
    if not re.search(KEY_NAME, args.name):
        raise SettingsError("A key's name is up to 64 letters, digits and any of . _ @ -")
    secret = new_secret()
    print(f"Give this key to {args.name}. It is stored nowhere, and cannot be shown again:\n")
    print(f"    {secret}\n")
    print("Add these lines to the end of the config file, and send the server SIGHUP:\n")
    print(f'[[keys]]\nname = "{args.name}"\nsha256 = "{hash_of(secret)}"')
    print('# models = ["*"]\n# requests_per_minute = 600\n# tokens_per_minute = 200_000')
    return 0
