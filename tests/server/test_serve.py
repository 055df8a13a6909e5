"""The `serve` command, from its start to its end."""

import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from http.client import HTTPConnection

import pytest

from tests.support.server import COMPLETIONS, GRANITE, INHOUSE, Server, run, wait_for


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, quick_model):
    return shutil.copytree(quick_model, tmp_path_factory.mktemp("serve") / "tiny")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_it_prints_its_models_and_a_curl_line_that_works(granite):
    assert re.search(rf"{GRANITE}: window 32,768, runner \w+, .* KV pool \d", granite.log)
    line = re.search(r"^  (curl .*)$", granite.log, re.MULTILINE)[1]
    reply = json.loads(subprocess.run(line, shell=True, capture_output=True).stdout)
    assert reply["choices"][0]["message"]["content"]


def test_a_missing_model_is_not_downloaded():
    result = run("serve", "nobody/nothing", "--port", "0")
    assert result.returncode == 1
    assert "inhouse pull nobody/nothing" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_taken_port_is_named(tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("serve", tiny, "--port", taken.getsockname()[1])
    assert (result.returncode, "--port" in result.stderr) == (1, True)


def test_a_small_pool_lowers_the_window_and_says_so(tiny):
    # 2 layers, keys and values, 2 heads of 16 float32 numbers: 512 bytes a token.
    with Server(tiny, "--kv-memory", "64KiB", "--dtype", "float32", "--alias", "a*=tiny") as server:
        assert server.client.models.retrieve("anything").max_model_len == 128
        assert "lowered from 400000" in server.log
        full = server.complete([1] * 100, max_tokens=28, n=3, ignore_eos=True)
        assert full["usage"]["completion_tokens"] == 3 * 28


def test_sigterm_lets_short_requests_finish_and_fails_the_rest(tiny):
    body = {"prompt": "x", "stream": True, "ignore_eos": True}
    headers = {"x-test-unread": "1"}
    with (
        Server(tiny, env={"INHOUSE_SHUTDOWN_GRACE": "4"}) as server,
        server.http.stream(
            "POST", COMPLETIONS, json=body | {"max_tokens": 390_000}, headers=headers
        ) as long,
        server.http.stream(
            "POST", COMPLETIONS, json=body | {"max_tokens": 60}, headers=headers
        ) as short,
    ):
        server.process.send_signal(signal.SIGTERM)
        assert short.read().endswith(b"data: [DONE]\n\n")
        while (health := server.http.get("/health")).status_code == 200:
            pass
        assert health.json()["error"]["code"] == "draining"
        assert server.http.post(COMPLETIONS, json=body).headers["retry-after"]
        text = long.read().decode()
        assert "shut down" in json.loads(text.split("data: ")[-1])["error"]["message"]
        assert "[DONE]" not in text
        assert server.process.wait(20) == 0


def test_a_log_that_no_one_reads_holds_up_nothing():
    command = [*INHOUSE, "serve", "--count-only", "cl100k_base", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process, ExitStack() as stack:
        stack.callback(process.kill)
        link = HTTPConnection(
            re.search(r"http://(\S+)/v1", process.stdout.readline())[1], timeout=20
        )

        def get(path):
            link.request("GET", path)
            return link.getresponse().read().decode()

        def num_dropped():
            return float(
                re.search(r"^inhouse_dropped_log_lines_total (.*)", get("/metrics"), re.M)[1]
            )

        def flood():
            assert all('"ok"' in get("/health") for _ in range(5500))
            return num_dropped()

        assert flood() > 0
        notice = next(line for line in process.stderr if "Dropped" in line)
        assert int(notice.split()[1]) == num_dropped()
        flood()
        process.terminate()
        assert process.wait(20) == 0


def test_an_early_sighup_waits_until_the_keys_can_be_read():
    """The signal comes while the commands are being imported."""
    early = """
import os, signal, sys
from gateway.cli import main
def hook(event, about):
    if event == "import" and about[0] == "msgspec":
        os.kill(os.getpid(), signal.SIGHUP)
sys.addaudithook(hook)
sys.exit(main())
"""
    with Server("--count-only", "cl100k_base", command=[sys.executable, "-c", early]) as server:
        wait_for(lambda: "Read the keys again" in server.log)


def test_env_names_https_under_tls():
    result = run("env", env={"INHOUSE_TLS_CERT": "cert.pem", "INHOUSE_HOST": "::"})
    assert "OPENAI_BASE_URL='https://[::1]:8000/v1'" in result.stdout
