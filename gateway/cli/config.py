"""Print the default config, to copy and change."""

import argparse

from gateway.settings import default_config_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command takes none."""


def run(args: argparse.Namespace) -> int:
    print(default_config_text(), end="")
    return 0
