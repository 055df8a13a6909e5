"""Two replicas behind real nginx, with config/nginx.conf, sharing a real Redis."""

import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import openai
import pytest
import redis

from gateway.service.keys import hash_of
from tests.support.server import COMPLETIONS, Server, wait_for

PATH = os.environ["PATH"] + ":/usr/sbin"
NGINX, REDIS = (shutil.which(name, path=PATH) for name in ("nginx", "redis-server"))
pytestmark = pytest.mark.skipif(not (NGINX and REDIS), reason="needs nginx and redis-server")


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


class Site:
    def __init__(self, folder, model, stack):
        self._folder, self._stack = folder, stack
        with ExitStack() as held:
            sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(4)]
            self.redis_port, front, *self._ports = (each.getsockname()[1] for each in sockets)
        self._config = f"""
            state_url = "redis://127.0.0.1:{self.redis_port}/0"
            [[models]]
            path = '{model}'
            [[keys]]
            name = "free"
            sha256 = "{hash_of("free")}"
            [[keys]]
            name = "few"
            sha256 = "{hash_of("few")}"
            requests_per_minute = 6
        """
        self.start_redis()
        self.replicas = [self.start_replica(index) for index in range(2)]

        site = Path(__file__).parents[2].joinpath("config/nginx.conf").read_text()
        for example, port in zip((8080, 8001, 8002), (front, *self._ports), strict=True):
            site = site.replace(f":{example}", f":{port}")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        main = f"daemon off; pid pid; events {{}} http {{ access_log off; {temporary}\n{site} }}"
        (folder / "nginx.conf").write_text(main)
        self._run([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "error.log"], front)
        self.url = f"http://127.0.0.1:{front}"

    def start_redis(self):
        self.redis = self._run(
            [REDIS, "--port", str(self.redis_port), "--bind", "127.0.0.1", "--save", ""],
            self.redis_port,
        )

    def start_replica(self, index):
        config = f"data_dir = '{self._folder}/data'" * (index == 0) + self._config
        return self._stack.enter_context(
            Server("--port", self._ports[index], "--threads", 1, config=config, key="free")
        )

    def _run(self, command, port):
        process = self._stack.enter_context(
            subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        )
        self._stack.callback(process.terminate)
        wait_for(lambda: is_listening(port))
        return process


@pytest.fixture(scope="module")
def site(tmp_path_factory, quick_model):
    with ExitStack() as stack:
        yield Site(tmp_path_factory.mktemp("site"), quick_model, stack)


def status(url, key, path=COMPLETIONS, **body):
    body = body or {"prompt": "x", "max_tokens": 1}
    return httpx.post(
        url + path,
        json=body,
        headers={"Authorization": f"Bearer {key}"},
        trust_env=False,
        timeout=60,
    ).status_code


def test_a_limit_holds_across_both(site):
    urls = [site.url, *(replica.url for replica in site.replicas)] * 3
    assert [status(url, "few") for url in urls] == [200] * 6 + [429] * 3


def test_files_go_to_the_replica_that_has_the_data_dir(site):
    with openai.OpenAI(base_url=f"{site.url}/v1", api_key="free", max_retries=0) as client:
        file = client.files.create(file=("large", b"x" * 40_000_000), purpose="user_data")
        assert [client.files.retrieve(file.id) for _ in range(4)] == [file] * 4
    assert site.replicas[1].refusal("/v1/conversations")["code"] == "no_data_dir"


def test_a_response_stored_on_one_continues_on_the_other(site):
    first, second = (replica.client.responses for replica in site.replicas)
    stored = first.create(input="Hello", max_output_tokens=16)
    followed = second.create(input="More", previous_response_id=stored.id, max_output_tokens=16)
    assert followed.usage.input_tokens > stored.usage.input_tokens + len("More")
    assert first.retrieve(followed.id).output_text == followed.output_text
    endless = first.create(input="Go", background=True, extra_body={"ignore_eos": True})
    assert second.cancel(endless.id).status == "cancelled"


def test_a_background_response_outlasts_a_pause_of_redis(site):
    """One of the two ends during the pause, and one runs on past it."""
    responses, options = site.replicas[0].client.responses, {"extra_body": {"ignore_eos": True}}
    endless = responses.create(input="Go", background=True, **options)
    short = responses.create(input="Go", background=True, max_output_tokens=300, **options)
    site.redis.send_signal(signal.SIGSTOP)
    try:
        time.sleep(6)
    finally:
        site.redis.send_signal(signal.SIGCONT)
    wait_for(lambda: responses.retrieve(short.id).status not in ("queued", "in_progress"))
    assert responses.retrieve(short.id).usage.output_tokens == 300
    assert responses.cancel(endless.id).status == "cancelled"


def test_the_keys_in_redis_have_the_layout_of_version_1(site):
    stored = site.replicas[0].client.responses.create(input="Hello", max_output_tokens=16)
    status(site.url, "few")
    with redis.Redis(port=site.redis_port, host="127.0.0.1") as client:
        assert client.exists(f"inhouse:1:responses:record:free:{stored.id}")
        assert client.exists("inhouse:1:rate:requests:few")


def test_without_redis_the_rest_goes_on_and_all_recovers(site):
    respond = {"path": "/v1/responses", "input": "x", "max_output_tokens": 16}
    site.redis.terminate()
    site.redis.wait()
    assert [status(site.url, "free"), status(site.url, "free", store=False, **respond)] == [
        200,
        200,
    ]
    assert [status(site.url, "few"), status(site.url, "free", stream=True, **respond)] == [503, 503]
    site.start_redis()
    assert [status(site.url, "few"), status(site.url, "free", **respond)] == [200, 200]


def test_restarting_one_under_load_loses_no_request(site):
    client = openai.OpenAI(base_url=f"{site.url}/v1", api_key="free", max_retries=0)
    is_over = threading.Event()

    def keep_asking(user):
        count = 0
        while not is_over.wait(0.05):
            options = {
                "stream_options": {"include_usage": True},
                "extra_body": {"ignore_eos": True},
            }
            messages = [{"role": "user", "content": str(user)}]
            *_, last = client.chat.completions.create(
                model="quick", messages=messages, max_tokens=60, stream=True, **options
            )
            assert last.usage.completion_tokens == 60
            count += 1
        return count

    with ThreadPoolExecutor(4) as users:
        counts = users.map(keep_asking, range(4))
        try:
            old = site.replicas[0]
            wait_for(lambda: old.log.count("completion_tokens=60") > 3)
            old.process.send_signal(signal.SIGTERM)
            assert old.process.wait(60) == 0
            new = site.start_replica(0)
            wait_for(lambda: new.log.count("completion_tokens=60") > 3)
        finally:
            is_over.set()
        assert min(counts) > 3
