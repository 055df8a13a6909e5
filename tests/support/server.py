"""A real server in a process of its own."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import openai

from tests.support.spec import check_reply

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"
GPT2 = "distilbert/distilgpt2"
T5 = "google/flan-t5-small"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
INHOUSE = [sys.executable, "-m", "gateway"]
# A drafter's guesses count as free, so whether it makes any does not depend on the clock.
EAGER = [
    sys.executable,
    "-c",
    "from gateway.engine.drafts import gain; gain.MARGIN = 0; import gateway.__main__",
]


def folder_of(model):
    from gateway.assets.find.models import find_model
    from gateway.settings import load_settings

    settings = load_settings(models=[model])
    return find_model(settings, settings.models[0])


def run(*args, env=None, command=INHOUSE, **options):
    """Run an `inhouse` command to its end."""
    command = [*command, *map(str, args)]
    env = os.environ | (env or {})
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=180, **options)


def wait_for(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


class Server:
    """`with Server(MODEL, "--flag", config="toml text") as server:`"""

    def __init__(self, *args, config=None, env=None, command=INHOUSE, cwd=None, key=None):
        self._scratch = tempfile.TemporaryDirectory()
        self._log = Path(self._scratch.name) / "log"
        args = ["serve", "--port", "0", *map(str, args)]
        if config is not None:
            self.config_file = Path(self._scratch.name) / "inhouse.toml"
            self.config_file.write_text(config)
            args += ["--config", str(self.config_file)]
        self._key, env = key, os.environ | (env or {})
        self.data_dir = Path(env.get("INHOUSE_DATA_DIR") or Path(self._scratch.name) / "data")
        # Else every server would share the one under the home, and take up the others' jobs.
        if not re.search("state_url|data_dir", f"{config} {list(env)}", re.IGNORECASE):
            env["INHOUSE_DATA_DIR"] = str(self.data_dir)
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, *args], stdout=log, stderr=log, env=env, cwd=cwd
            )

    def __enter__(self):
        try:
            wait_for(lambda: "  curl " in self.log or self.process.poll() is not None, 300)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.process.kill()
            raise
        self.url = re.search(r"ready at (\S+?)/v1", self.log)[1]
        self.http = httpx.Client(
            base_url=self.url,
            timeout=180,
            trust_env=False,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            event_hooks={"response": [check_reply]},
        )
        self.client = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=self._key or "none", max_retries=0
        )
        return self

    def __exit__(self, *_):
        self.http.close()
        self.client.close()
        self.process.kill()
        self.process.wait()
        self._scratch.cleanup()

    @property
    def log(self):
        """A thread of the server's writes it, a little late: `wait_for` a request's line."""
        return self._log.read_text()

    def post(self, path, **body):
        """The JSON of a reply that must be a success."""
        reply = self.http.post(path, json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def refusal(self, path, status=400, **body):
        """The `error` of a reply that must have this status."""
        reply = self.http.post(path, json=body)
        assert reply.status_code == status, reply.text
        return reply.json()["error"]

    def chunks(self, path, **body):
        """The JSON events of a stream that must end well."""
        reply = self.http.post(path, json=body | {"stream": True})
        assert reply.status_code == 200, reply.text
        *events, done = re.findall(r"^data: (.*)$", reply.text, re.MULTILINE)
        assert done == "[DONE]", done
        return [json.loads(event) for event in events]

    def metric(self, name, /, **labels):
        """The sum of the samples of `inhouse_NAME` that have these labels."""
        # Not at the top: the environment of the clients' tests lacks it.
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (s for family in families for s in family.samples if s.name == f"inhouse_{name}")
        return sum(each.value for each in samples if labels.items() <= each.labels.items())

    def chat(self, content="Hello", **body):
        body = {"messages": [user(content)], "max_tokens": 8, "temperature": 0} | body
        return self.post(CHAT, **body)

    def complete(self, prompt="Hello", **body):
        return self.post(COMPLETIONS, **{"prompt": prompt, "temperature": 0} | body)


CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"


def user(content):
    return {"role": "user", "content": content}


def text_of(reply, index=0):
    choice = reply["choices"][index]
    return choice["message"]["content"] if "message" in choice else choice["text"]


def streamed_text(chunks, index=0):
    choices = [c for chunk in chunks for c in chunk["choices"] if c["index"] == index]
    return "".join(c["text"] if "text" in c else c["delta"].get("content") or "" for c in choices)
