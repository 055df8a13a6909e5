import json
import os
import socket
import subprocess
import tomllib

import pytest
import yaml

from gateway.cli import main
from tests.support.server import COMPLETIONS, GRANITE, Server

ODD = 'größe/it\'s "$(x)", a: #1 \\ ’'
KEY = "s3cret-$x'"


@pytest.fixture
def env(capsys, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def printed(*args, status=0):
        assert main(["env", *args]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return printed


@pytest.fixture(scope="module")
def locked(quick_model):
    """Its KV memory lowers the window, which its config does not say."""
    config = f"""
        api_key = {json.dumps(KEY)}
        [[models]]
        name = "first"
        path = '{quick_model}'
        [[models]]
        name = {json.dumps(ODD)}
        path = '{quick_model}'
        aliases = ["claude-*"]
        [[models]]
        name = "far"
        upstream = ["http://127.0.0.1:9/v1"]
    """
    with Server("--kv-memory", "1MB", config=config, key=KEY) as running:
        running.window = running.http.get("/v1/models").json()["data"][1]["max_model_len"]
        assert running.window < 400_000
        yield running


@pytest.fixture
def env_for(env, locked, monkeypatch):
    def printed(client, *args):
        text = env("--for", client, "--url", f"{locked.url}/v1/", "--model", "claude-x", *args)
        assert "s3cret" not in text
        return text

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return printed


def evaluated(lines):
    done = subprocess.run(["sh", "-c", f"{lines}env -0"], capture_output=True, check=True)
    return dict(each.split("=", 1) for each in os.fsdecode(done.stdout).split("\0") if each)


def test_codex(env_for, locked):
    config = tomllib.loads(env_for("codex"))
    assert (config["model"], config["model_context_window"]) == (ODD, locked.window)
    provider = config["model_providers"][config["model_provider"]]
    assert (provider["base_url"], provider["env_key"]) == (f"{locked.url}/v1", "OPENAI_API_KEY")


def test_claude(env_for, locked):
    found = evaluated(env_for("claude"))
    assert (found["ANTHROPIC_BASE_URL"], found["ANTHROPIC_AUTH_TOKEN"]) == (locked.url, KEY)
    assert (found["ANTHROPIC_MODEL"], found["ANTHROPIC_DEFAULT_HAIKU_MODEL"]) == (ODD, ODD)
    assert found["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == str(locked.window)


def test_powershell(env_for):
    lines = env_for("claude", "--shell", "powershell").splitlines()
    assert "$env:ANTHROPIC_AUTH_TOKEN = '' + $env:OPENAI_API_KEY + ''" in lines
    assert "$env:ANTHROPIC_MODEL = 'größe/it''s \"$(x)\", a: #1 \\ ’’'" in lines


def test_lm_eval(env_for, locked):
    found = json.loads(evaluated(env_for("lm-eval"))["LM_EVAL_MODEL_ARGS"])
    assert (found["model"], found["max_length"], found["auth_token"]) == (ODD, locked.window, KEY)
    assert locked.post(found["base_url"], model=ODD, prompt="a", max_tokens=1)["model"] == ODD
    tokenize = found["base_url"].replace(COMPLETIONS, "/tokenize")
    assert locked.post(tokenize, prompt="a")["tokenizer"] == ODD


def test_continue_gets_no_role_that_the_server_cannot_fill(env_for, locked):
    [chat] = yaml.safe_load(env_for("continue"))["models"]
    assert (chat["model"], chat["apiKey"]) == (ODD, "${{ secrets.OPENAI_API_KEY }}")
    assert chat["defaultCompletionOptions"]["contextLength"] == locked.window


def test_continue_gets_three_roles_from_the_default_config(env, granite, monkeypatch):
    monkeypatch.setenv("INHOUSE_PORT", granite.url.rpartition(":")[2])
    chat, autocomplete, embed = yaml.safe_load(env("--for", "continue"))["models"]
    assert (chat["model"], chat["apiBase"], chat["apiKey"]) == (
        GRANITE,
        f"{granite.url}/v1",
        "none",
    )
    reply = granite.complete(
        'print("Grüße',
        suffix='")\n',
        model=autocomplete["model"],
        max_tokens=autocomplete["defaultCompletionOptions"]["maxTokens"],
        stop="\n",
    )
    assert reply["choices"][0]["finish_reason"] == "stop"
    assert len(granite.post("/v1/embeddings", model=embed["model"], input=["a"])["data"]) == 1
    assert "env_key" not in env("--for", "codex")
    assert "does not generate" in env("--for", "codex", "--model", embed["model"], status=1)


def test_each_failure_names_its_cure(env, locked, monkeypatch):
    def failure(*args):
        return env("--for", "codex", *args, status=1)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "inhouse serve" in failure("--url", f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert "must be like" in failure("--url", "127.0.0.1:8000")
    assert "--for" in env("--model", "first", status=1)
    assert "OPENAI_API_KEY" in failure("--url", locked.url)
    for key in ("wrong", "wrong\n"):
        monkeypatch.setenv("OPENAI_API_KEY", key)
        message = failure("--url", locked.url)
        assert "OPENAI_API_KEY" in message and "wrong" not in message
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert "The models are: first" in failure("--url", locked.url, "--model", "other")
    assert "max_context" in failure("--url", locked.url, "--model", "far")
