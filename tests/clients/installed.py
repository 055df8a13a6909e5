"""The `inhouse` command of the server's own environment."""

import os
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
INHOUSE = os.environ.get("TEST_INHOUSE", str(ROOT / ".venv/bin/inhouse"))


def inhouse(*args):
    return subprocess.run([INHOUSE, *args], stdout=subprocess.PIPE, text=True, check=True).stdout


def client_variables():
    """What `eval "$(inhouse env)"` sets."""
    return dict(shlex.split(line)[1].split("=", 1) for line in inhouse("env").splitlines())
