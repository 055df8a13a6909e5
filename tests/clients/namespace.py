"""Runs a function where only loopback exists, with whatever server and programs it starts.

def ask(question):  # at the top level of a test's module
    with default_server() as server:
        return output_of("some-client", server.url, question)

assert "Paris" in with_only_loopback(ask, "What is the capital of France?")
"""

import fcntl
import inspect
import os
import pickle
import runpy
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.clients.installed import ROOT

UNSHARE = ["unshare", "--map-root-user", "--net"]
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
TIMEOUT_S = 900


def with_only_loopback(function, *arguments):
    """It runs in a new process, so its arguments and its result are pickled."""
    require_namespaces()
    with tempfile.TemporaryDirectory() as folder:
        mailbox = Path(folder, "mailbox")
        mailbox.write_bytes(pickle.dumps((inspect.getfile(function), function.__name__, arguments)))
        command = [*UNSHARE, sys.executable, "-m", __name__, mailbox]
        with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as process:
            try:
                assert process.wait(TIMEOUT_S) == 0, "see the captured stderr"
            finally:
                with suppress(ProcessLookupError):  # its server too, if it was interrupted
                    os.killpg(process.pid, signal.SIGKILL)
        return pickle.loads(mailbox.read_bytes())


def require_namespaces():
    import pytest

    if not shutil.which("unshare"):
        pytest.skip("no network namespace can be made: `unshare` is not installed")
    if (probe := subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"no network namespace can be made: {probe.stderr.strip()}")


def raise_loopback():
    """In a new namespace, it starts down."""
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))


if __name__ == "__main__":
    raise_loopback()
    mailbox = Path(sys.argv[1])
    file, name, arguments = pickle.loads(mailbox.read_bytes())
    mailbox.write_bytes(pickle.dumps(runpy.run_path(file)[name](*arguments)))
