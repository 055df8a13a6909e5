"""Runs a command on copies of a store, killing it one file operation later each time.

Usage: kill_at_each_step.py STORE COPIES ARGUMENT...
"""

import itertools
import os
import shutil
import signal
import sys

import gateway.assets.importing  # noqa: F401 (imported once, before the forks)
from gateway.cli import main

CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.link"}


def run_until(last_step: int) -> None:
    steps = itertools.count()

    def hook(event: str, args: tuple) -> None:
        is_change = event in CHANGES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))
        if is_change and next(steps) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    os._exit(main(sys.argv[3:]))


if __name__ == "__main__":
    import tqdm  # noqa: F401

    for step in itertools.count():
        os.environ["INHOUSE_HOME"] = shutil.copytree(sys.argv[1], f"{sys.argv[2]}/{step:03}")
        if (child := os.fork()) == 0:
            run_until(step)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(status)
