"""The `inhouse` command of the server's own environment, and the programs from npm."""

import os
import shlex
import subprocess
from pathlib import Path

from tests.support.server import Server

ROOT = Path(__file__).parents[2]
INHOUSE = os.environ.get("TEST_INHOUSE", str(ROOT / ".venv/bin/inhouse"))
NODE_MODULES = ROOT / "tests/clients/node_modules"


def inhouse(*args):
    return subprocess.run([INHOUSE, *args], stdout=subprocess.PIPE, text=True, check=True).stdout


def client_variables(*args):
    """What `eval "$(inhouse env ARGS)"` sets."""
    lines = inhouse("env", *args).splitlines()
    return dict(shlex.split(line)[1].split("=", 1) for line in lines)


def default_server(*args):
    """The default config, made greedy: a small model that samples would fail some runs."""
    greedy = "[models.defaults]\ntemperature = 0\n"
    config = inhouse("config").replace("[models.defaults]", greedy, 1)
    return Server(*args, config=config, command=[INHOUSE])


def output_of(*command, env=None, cwd=ROOT):
    done = subprocess.run(
        command,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
