"""Run in a new network namespace: import a bundle, serve it, and run a client's command."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

from tests.clients.installed import INHOUSE, client_variables, inhouse
from tests.support.server import Server

SIOCSIFFLAGS, IFF_UP = 0x8914, 1

bundle, *command = sys.argv[1:]
with socket.socket() as control:  # a new namespace's loopback starts down
    fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
inhouse("import", bundle)
with Server(command=[INHOUSE]) as server:
    variables = client_variables() | {"OPENAI_BASE_URL": f"{server.url}/v1"}
    subprocess.run(command, env=os.environ | variables, check=True)
