"""Keys, rates, and what a browser may do."""

import json
import re
import shutil
import signal
import ssl
import subprocess

import httpx
import openai
import pytest

from gateway.server.app import ROUTES
from gateway.service.keys import hash_of
from tests.support.server import CHAT, COMPLETIONS, Server, run, user, wait_for
from tests.support.tiny import save_model

KEYS = {
    "admin": "",
    "ward": "models = ['nick']",
    "few": "requests_per_minute = 3",
    "brief": "tokens_per_minute = 100",
    "leaver": "tokens_per_minute = 1000000",
}
SHORT = {"model": "first", "prompt": "x", "max_tokens": 1}


def bearer(name):
    return {"Authorization": f"Bearer secret-of-{name}"}


def key_entry(name, extra=""):
    return f"[[keys]]\nname = '{name}'\nsha256 = '{hash_of(f'secret-of-{name}')}'\n{extra}\n"


@pytest.fixture(scope="module")
def locked(quick_model):
    config = f"""
        cors_origins = ["https://app.example"]
        log_format = "json"
        [[models]]
        name = "first"
        path = '{quick_model}'
        aliases = ["ni*"]
        [[models]]
        name = "second"
        path = '{quick_model}'
    """
    config += "".join(key_entry(name, extra) for name, extra in KEYS.items())
    with Server(config=config, key="secret-of-admin") as running:
        yield running


def test_every_route_is_closed_but_health_and_the_page(locked):
    open_paths = set()
    for handler in ROUTES:
        for template in handler.paths:
            for method in handler.http_methods:
                path = re.sub(r"{.*?}", "page.css", template)
                reply = locked.http.request(method, path, headers={"Authorization": ""})
                if reply.status_code != 401:
                    open_paths.add(template)
    assert open_paths == {"/", "/health", "/static/{name:str}"}
    for path in ("/nothing", "/health/", "/static/%2e%2e%2fmetrics", "/static/../metrics"):
        assert locked.http.get(path, headers={"Authorization": ""}).status_code == 401


def test_a_wrong_key_is_not_echoed(locked):
    client = locked.client.with_options(api_key="sk-mistaken")
    with pytest.raises(openai.AuthenticationError, match="Incorrect API key provided") as caught:
        client.models.list()
    assert caught.value.code == "invalid_api_key"
    assert "mistaken" not in caught.value.response.text + locked.log


def test_health_says_more_with_a_key(locked):
    assert locked.http.get("/health", headers={"Authorization": ""}).json() == {"status": "ok"}
    models = locked.http.get("/health").json()["models"]
    assert [(m["name"], m["state"], m["memory_bytes"] > 0) for m in models] == [
        ("first", "loaded", True),
        ("second", "loaded", True),
    ]


@pytest.mark.parametrize("names", ["gpt-oss-20b", "gpt-oss-*", "open", "gpt-oss"])
def test_a_key_gets_only_what_its_names_resolve_to(catch_all, names):
    headers = bearer(names.replace("*", "_"))
    listed = catch_all.http.get("/v1/models", headers=headers).json()["data"]
    assert [model["id"] for model in listed] == ["gpt-oss-20b"]
    for model in ("general", "gpt-4o"):
        reply = catch_all.http.post(COMPLETIONS, json=SHORT | {"model": model}, headers=headers)
        assert reply.status_code == 404


@pytest.fixture(scope="module")
def catch_all(quick_model):
    config = f"""
        load = "on_demand"
        [[models]]
        name = "general"
        path = '{quick_model}'
        aliases = ["gpt-*", "o*"]
        [[models]]
        name = "gpt-oss-20b"
        path = '{quick_model}'
        aliases = ["open", "gpt-oss"]
    """
    for name in ("gpt-oss-20b", "gpt-oss-*", "open", "gpt-oss"):
        config += key_entry(name.replace("*", "_"), f"models = ['{name}']")
    with Server(config=config) as running:
        yield running


def test_a_key_sees_only_its_models(locked):
    ward = bearer("ward")
    assert [m["id"] for m in locked.http.get("/v1/models", headers=ward).json()["data"]] == [
        "first"
    ]
    assert len(locked.http.get("/health", headers=ward).json()["models"]) == 1
    assert locked.http.post(COMPLETIONS, json=SHORT, headers=ward).status_code == 200
    body = {"model": "second", "prompt": "x", "text": "x", "input": "x", "messages": [user("x")]}
    for path in (
        CHAT,
        COMPLETIONS,
        "/generate",
        "/v1/responses",
        f"{CHAT}/input_tokens",
        "/v1/embeddings",
    ):
        sent = {
            key: value
            for key, value in body.items()
            if key != "text" and (key, path) != ("prompt", "/v1/responses")
        }
        assert locked.http.post(path, json=sent, headers=ward).status_code == 404, path
    assert locked.http.post("/tokenize", json=body, headers=ward).status_code == 404


def test_keys_share_neither_responses_nor_prefixes(locked):
    stored = locked.post("/v1/responses", input="x", max_output_tokens=16)["id"]
    assert locked.http.get(f"/v1/responses/{stored}").status_code == 200
    assert locked.http.get(f"/v1/responses/{stored}", headers=bearer("ward")).status_code == 404

    def cached(name):
        reply = locked.http.post(
            COMPLETIONS, json=SHORT | {"prompt": "a patient " * 9}, headers=bearer(name)
        )
        return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached("admin"), cached("ward"), cached("admin")] == [0, 0, 80]


def test_requests_a_minute(locked):
    replies = [locked.http.post(COMPLETIONS, json=SHORT, headers=bearer("few")) for _ in range(4)]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429]
    assert [reply.headers["x-ratelimit-remaining-requests"] for reply in replies] == list("2100")
    assert replies[3].json()["error"]["code"] == "rate_limit_exceeded"
    assert 0 < int(replies[3].headers["retry-after"]) <= 60
    assert locked.http.get("/health", headers=bearer("few")).status_code == 200


def test_tokens_a_minute(locked):
    body = SHORT | {"prompt": "x" * 29, "max_tokens": 30, "ignore_eos": True}
    replies = [locked.http.post(COMPLETIONS, json=body, headers=bearer("brief")) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert [reply.headers["x-ratelimit-remaining-tokens"] for reply in replies] == ["40", "0", "0"]


def test_hanging_up_does_not_make_tokens_free(locked):
    headers = bearer("leaver") | {"x-test-unread": "1"}
    body = SHORT | {"max_tokens": 300_000, "ignore_eos": True, "stream": True}
    with locked.http.stream("POST", COMPLETIONS, json=body, headers=headers) as reply:
        lines = reply.iter_lines()
        for _ in range(400):
            next(lines)
    left = locked.http.get("/v1/models", headers=bearer("leaver")).headers[
        "x-ratelimit-remaining-tokens"
    ]
    assert int(left) <= 1_000_000 - 128


def test_a_preflight_needs_no_key_and_a_listed_origin_can_read_a_401(locked):
    def preflight(origin):
        asks = {
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization",
        }
        return locked.http.options(CHAT, headers={"Authorization": "", "Origin": origin} | asks)

    assert (
        preflight("https://app.example").headers["access-control-allow-origin"]
        == "https://app.example"
    )
    assert preflight("https://other.example").status_code == 403
    refused = locked.http.post(CHAT, headers={"Authorization": "", "Origin": "https://app.example"})
    assert (refused.status_code, "access-control-allow-origin" in refused.headers) == (401, True)


def test_a_log_line_holds_the_figures_and_no_text(locked):
    reply = locked.http.post(
        CHAT,
        json={
            "model": "nick",
            "messages": [user("Mrs Private")],
            "max_tokens": 3,
            "ignore_eos": True,
        },
    )
    locked.http.get("/Private?q=Private")
    locked.http.post(CHAT, json={"model": "Private", "messages": [user("x")]})
    request_id = reply.headers["x-request-id"]
    wait_for(lambda: request_id in locked.log)
    [line] = [
        line for line in map(json.loads, locked.log.splitlines()) if line.get("id") == request_id
    ]
    assert (line["key"], line["model"], line["status"], line["route"]) == (
        "admin",
        "first",
        200,
        CHAT,
    )
    assert (line["prompt_tokens"], line["completion_tokens"]) == (
        reply.json()["usage"]["prompt_tokens"],
        3,
    )
    assert line["total_s"] >= line["first_token_s"] > 0
    for text in (locked.log, locked.http.get("/metrics").text):
        assert "Private" not in text
        assert "secret-of" not in text


def test_sighup_rereads_the_keys_and_a_bad_file_changes_nothing(locked):
    def status(headers):
        return locked.http.get("/v1/models", headers=headers).status_code

    def reload(text, words):
        before = locked.log.count(words)
        locked.config_file.write_text(text)
        locked.process.send_signal(signal.SIGHUP)
        wait_for(lambda: locked.log.count(words) > before)

    original, printed = locked.config_file.read_text(), run("key", "lab").stdout
    lab = {"Authorization": "Bearer " + re.search(r"ih-\S+", printed)[0]}
    assert status(lab) == 401
    reload(key_entry("admin") + printed[printed.index("[[keys]]") :], "Read the keys again")
    assert (status(lab), status(bearer("ward"))) == (200, 401)
    for broken in ("[[keys", "port = 1", key_entry("admin") * 2):
        reload(broken, "old keys stay")
        assert (status(lab), status({"Authorization": ""})) == (200, 401)
    reload(original, "Read the keys again")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
    ],
)
def test_with_no_key_another_origin_is_refused(server, headers, status):
    assert server.http.post("/tokenize", json={"text": "x"}, headers=headers).status_code == status


def test_a_proxys_name_can_be_allowed():
    with Server(
        "--count-only", "cl100k_base", env={"INHOUSE_ALLOWED_HOSTS": "ai.example,*.corp.example"}
    ) as server:
        headers = {"Host": "AI.example:443", "Origin": "https://ai.example"}
        assert server.http.post("/tokenize", json={"text": "x"}, headers=headers).status_code == 200
        headers = {"Host": "ai.corp.example", "Origin": "https://wiki.corp.example"}
        assert server.http.post("/tokenize", json={"text": "x"}, headers=headers).status_code == 403


def test_beyond_loopback_takes_a_key_or_a_flag(tmp_path):
    wide = ("--count-only", "cl100k_base", "--host", "0.0.0.0")
    refused = run("serve", *wide, "--port", "0")
    assert (refused.returncode, "--allow-anonymous" in refused.stderr) == (1, True)
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbffrom-a-file\r\n")
    with Server(*wide, "--api-key-file", tmp_path / "key", key="from-a-file") as server:
        assert server.post("/tokenize", text="x")["count"] == 1
        assert server.http.get("/v1/models", headers={"Authorization": ""}).status_code == 401
    (tmp_path / "key").write_text("\n")
    assert (
        "one key" in run("serve", *wide, "--port", "0", "--api-key-file", tmp_path / "key").stderr
    )


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl, to make a certificate")
def test_tls(tmp_path):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    with Server(
        "--count-only", "cl100k_base", env={"INHOUSE_TLS_CERT": cert, "INHOUSE_TLS_KEY": key}
    ) as server:
        assert server.url.startswith("https://")
        trust = ssl.create_default_context(cafile=cert)
        assert httpx.get(f"{server.url}/health", verify=trust, trust_env=False).status_code == 200


def test_a_model_is_never_a_path(server, tmp_path):
    assert (
        server.refusal(COMPLETIONS, 404, model=str(save_model(tmp_path)), prompt="x")["code"]
        == "model_not_found"
    )
