"""Codex itself, on a model that knows its replies by heart."""

import json
import os
import re
import tempfile
from pathlib import Path

import pytest

from tests.clients.installed import INHOUSE, NODE_MODULES, inhouse, output_of
from tests.clients.namespace import with_only_loopback
from tests.support.by_heart import call
from tests.support.server import Server, wait_for

PATCH = "*** Begin Patch\n*** Update File: gruß.txt\n@@\n-Hallo\n+Grüß Gott, 東京\n*** End Patch"
SCRIPT = 'text(await tools.exec_command({cmd: "cat gruß.txt"}))'
ANSWER = "Der Gruß ist geändert."


def take_turn(replies, *options):
    """Codex's events, the file that it worked on, and the server's line for each request."""
    with tempfile.TemporaryDirectory() as scratch:
        model, home, work = (Path(scratch, name) for name in ("heart", "home", "work"))
        output_of(
            Path(INHOUSE).with_name("python"), "-m", "tests.support.by_heart", model, *replies
        )
        home.mkdir()
        work.mkdir()
        (work / "gruß.txt").write_text("Hallo\n")
        with Server(model, "--alias", "gpt-*=heart", command=[INHOUSE]) as server:
            settings = inhouse("env", "--for", "codex", "--url", server.url)
            if options:  # as one who sets only the address
                settings = re.sub(r"(?m)^model(_catalog_url|_context_window)? = .*", "", settings)
            (home / "config.toml").write_text(settings)
            # Its own sandbox cannot start everywhere, and the namespace is one already.
            command = ["exec", "--json", "--skip-git-repo-check", "--sandbox", "danger-full-access"]
            lines = output_of(
                *(NODE_MODULES / ".bin/codex", *command, *options, "Ändere den Gruß."),
                env={"PATH": os.environ["PATH"], "HOME": str(home), "CODEX_HOME": str(home)},
                cwd=work,
            )
            wait_for(lambda: server.log.count("/v1/responses") >= len(replies))
            requests = [line for line in server.log.splitlines() if "/v1/responses" in line]
        return list(map(json.loads, lines.splitlines())), (work / "gruß.txt").read_text(), requests


def done(events):
    return [event["item"] for event in events if event["type"] == "item.completed"]


@pytest.fixture(scope="module")
def turn():
    replies = [call("exec_command", cmd="cat gruß.txt"), call("apply_patch", input=PATCH), ANSWER]
    return with_only_loopback(take_turn, replies)


def test_it_runs_a_command_and_a_patch(turn):
    events, text, _ = turn
    command, patch, answer = done(events)
    assert (command["aggregated_output"], command["exit_code"]) == ("Hallo\n", 0)
    assert (patch["type"], text) == ("file_change", "Grüß Gott, 東京\n")
    assert (answer["text"], events[-1]["type"]) == (ANSWER, "turn.completed")


def test_the_second_request_finds_the_first_in_the_cache(turn):
    first, second, _ = (dict(re.findall(r"(\w+)=(\S+)", line)) for line in turn[2])
    assert int(second["cached_tokens"]) >= 0.95 * int(first["prompt_tokens"])


def test_it_works_with_its_own_default_model_and_tools():
    replies = [call("exec", input=SCRIPT), ANSWER]
    events, _, _ = with_only_loopback(take_turn, replies, "--config", 'web_search="cached"')
    items = [item for item in done(events) if item["type"] != "error"]
    assert [item.get("aggregated_output") or item["text"] for item in items] == ["Hallo\n", ANSWER]
