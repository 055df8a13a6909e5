"""Run in a new network namespace: import a bundle, serve it, and run a client's command."""

import os
import subprocess
import sys

from tests.clients.installed import INHOUSE, client_variables, inhouse
from tests.clients.namespace import raise_loopback
from tests.support.server import Server

bundle, *command = sys.argv[1:]
raise_loopback()
inhouse("import", bundle)
with Server(command=[INHOUSE]) as server:
    variables = client_variables() | {"OPENAI_BASE_URL": f"{server.url}/v1"}
    subprocess.run(command, env=os.environ | variables, check=True)
