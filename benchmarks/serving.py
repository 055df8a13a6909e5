"""A server with a data folder of its own, for one benchmark."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from openai import OpenAI


@contextmanager
def client_of(*arguments: str) -> Iterator[OpenAI]:
    """The arguments are those of `inhouse serve`."""
    command = [sys.executable, "-m", "gateway", "serve", "--port=0", *arguments]
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"INHOUSE_DATA_DIR": folder}
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=env
        ) as server:
            try:
                assert server.stdout
                [url] = re.findall(r"http\S+", server.stdout.readline().decode())
                yield OpenAI(base_url=url, api_key="none", max_retries=0)
            finally:
                server.kill()
