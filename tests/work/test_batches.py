"""Batches, on a server and from the shell."""

import json
import signal
import subprocess
import time

import openai
import pytest

from tests.support.keeping import (
    Echo,
    as_jsonl,
    ended,
    later_by,
    line,
    results_in,
    sdk,
    server_on,
    start_batch,
)
from tests.support.server import CHAT, INHOUSE, Server, run, text_of, user, wait_for


def said(result):
    return text_of(result["response"]["body"])


def test_a_batch_has_an_output_and_an_error_file(client, keeper):
    lines = [
        line(0),
        line("ü", model="gpt-4o", messages=[user("Grüße\u2028你好")]),
        line(2, messages=7),
    ]
    batch = start_batch(client, lines, metadata={"night": "1"})
    assert batch.status == "validating" and batch.expires_at == batch.created_at + 86_400
    batch = ended(client, batch)
    assert (batch.status, batch.model, batch.metadata) == ("completed", "echo", {"night": "1"})
    assert batch.request_counts.to_dict() == {"total": 3, "completed": 2, "failed": 1}
    assert (batch.usage.input_tokens, batch.usage.output_tokens) == (10, 4)
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at
    good, [bad] = (results_in(client, each) for each in (batch.output_file_id, batch.error_file_id))
    assert [(each["custom_id"], said(each)) for each in good] == [
        ("0", "say 0"),
        ("ü", "Grüße\u2028你好"),
    ]
    assert (bad["custom_id"], bad["line"], bad["response"]["status_code"]) == ("2", 3, 400)
    assert bad["response"]["body"]["error"]["param"] == "messages"
    assert client.files.retrieve(batch.output_file_id).purpose == "batch_output"
    assert next(iter(client.batches.list(limit=1))) == batch
    assert batch.id in keeper.log and "Grüße" not in keeper.log
    with pytest.raises(openai.BadRequestError, match="completed"):
        client.batches.cancel(batch.id)


@pytest.mark.parametrize(
    ("url", "body", "kind"),
    [
        ("/v1/completions", {"prompt": "a"}, "text_completion"),
        ("/v1/responses", {"input": "a"}, "response"),
        ("/v1/embeddings", {"model": "words", "input": ["a", "b"]}, "list"),
    ],
)
def test_each_endpoint(client, url, body, kind):
    batch = ended(client, start_batch(client, [line(1, url, **body)], url))
    [result] = results_in(client, batch.output_file_id)
    assert result["response"]["body"]["object"] == kind and batch.error_file_id is None
    assert not result["response"]["body"].get("store")


def test_a_file_as_people_save_it(client):
    first, second, third = (json.dumps(each) for each in (line(1), line(2, messages=7), line(3)))
    batch = ended(client, start_batch(client, f"\ufeff{first}\r\n\r\n \t\r\n{second}\r\n{third}"))
    assert list(map(said, results_in(client, batch.output_file_id))) == ["say 1", "say 3"]
    assert results_in(client, batch.error_file_id)[0]["line"] == 4


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        (b'{"custom_id": "2",', "invalid_json_line"),
        (b'{"custom_id": "Z\xfcrich"}', "invalid_json_line"),
        (b"[" * 100_000, "invalid_request"),
        (b'{"custom_id": "2", "body": ' + b"[" * 100_000, "invalid_json_line"),
        (line(2) | {"custom_id": 2}, "invalid_request"),
        (line(2) | {"body": "text"}, "invalid_request"),
        (line(2) | {"method": "GET"}, "invalid_method"),
        (line(1), "duplicate_custom_id"),
        (line(2, "/v1/embeddings"), "mismatched_endpoint"),
        (line(2, stream=True), "unsupported_parameter"),
        (line(2, model="absent"), "model_not_found"),
        (line(2, model="words"), "mismatched_model"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_line_is_named_before_any_runs(client, echo, bad, code):
    bad = bad if isinstance(bad, bytes) else json.dumps(bad).encode()
    batch = ended(client, start_batch(client, json.dumps(line(1)).encode() + b"\n\n" + bad))
    [fault] = batch.errors.data
    assert (batch.status, fault.code, fault.line) == ("failed", code, 3)
    assert fault.message.startswith("Line 3 ") and not echo.requests


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("\n\n", "no lines"),
        (as_jsonl([line(1)]).encode("utf-16"), "UTF-16"),
        ("x\n" * 10**6, "whole on one line"),
        (json.dumps(line(1, messages=[user(float("nan"))])), "NaN"),
        (json.dumps(line(1, messages=[user("cut \ud83d")])), "surrogate"),
    ],
    ids=["empty", "UTF-16", "prose", "NaN", "half an emoji"],
)
def test_a_file_that_is_no_batch(client, content, words):
    faults = ended(client, start_batch(client, content)).errors.data
    assert words in faults[0].message and len(faults) <= 101


def test_fifty_thousand_lines_and_no_more(client, echo):
    lines, echo.pause_s = [line(number) for number in range(50_001)], 0.05
    [fault] = ended(client, start_batch(client, lines)).errors.data
    assert (fault.code, fault.line) == ("too_many_lines", 50_001)

    batch = start_batch(client, lines[:-1])
    client.files.delete(batch.input_file_id)
    wait_for(lambda: client.batches.retrieve(batch.id).request_counts.completed)
    assert client.batches.cancel(batch.id).status == "cancelling"
    batch = ended(client, batch)
    done, left = (results_in(client, each) for each in (batch.output_file_id, batch.error_file_id))
    assert batch.status == "cancelled" and batch.request_counts.completed == len(done)
    assert sorted(int(each["custom_id"]) for each in done + left) == list(range(50_000))
    assert {each["error"]["code"] for each in left} == {"batch_cancelled"}


def test_lines_that_share_a_prefix_run_together_and_expire_in_time(echo):
    texts = [f"{'ABC'[number % 3] * 300} question {number}" for number in range(9)]
    lines = [line(index, messages=[user(text)]) for index, text in enumerate(texts)]
    with Server(config=echo.config("limits = { max_batch_age = 3 }", "batch_lines = 1")) as server:
        client = sdk(server)
        batch = ended(client, start_batch(client, lines))
        assert [body["messages"][0]["content"] for body in echo.chats] == sorted(texts)
        assert list(map(said, results_in(client, batch.output_file_id))) == texts

        echo.pause_s = 0.6
        batch = ended(client, start_batch(client, lines))
        left = results_in(client, batch.error_file_id)
        assert batch.status == "expired" and 0 < len(left) == batch.request_counts.failed < 9
        assert {each["error"]["code"] for each in left} == {"batch_expired"}


def test_waiting_batches_that_expire_together_end_a_few_at_a_time(echo, tmp_path):
    echo.pause_s, lines = 1, [line(number) for number in range(500)]
    with server_on(tmp_path, echo.config(model="batch_lines = 1")) as server:
        for _ in range(20):
            start_batch(server.client, lines)
    with server_on(tmp_path, echo.config(), command=later_by(2 * 86_400)) as server:

        def have_expired():
            statuses = [each.status for each in server.client.batches.list().data]
            assert statuses.count("finalizing") <= 4
            return statuses == ["expired"] * 20

        wait_for(have_expired)


def test_a_busy_upstream_is_waited_for(client, echo):
    echo.replies = [(503, [b"{}"])]
    assert ended(client, start_batch(client, [line(1)])).request_counts.completed == 1


def test_a_batch_spreads_over_the_servers_of_an_upstream(echo):
    other = Echo()
    echo.pause_s = other.pause_s = 0.02
    lines = [line(n, messages=[user("the same " * 500), user(str(n))]) for n in range(60)]
    config = echo.config().replace(f'"{echo.url}"', f'"{echo.url}", "{other.url}"', 1)
    with Server(config=config) as server:
        assert (
            ended(server.client, start_batch(server.client, lines)).request_counts.completed == 60
        )
    other.close()
    assert min(len(echo.chats), len(other.chats)) >= 20


def test_a_real_model_answers_a_batch_as_it_does_live(granite):
    questions = ["Name one fruit.", "Nenne eine Stadt in der Schweiz.", "日本の首都は？"]
    bodies = [{"messages": [user(each)], "max_tokens": 8, "temperature": 0} for each in questions]
    client = sdk(granite)
    batch = ended(client, start_batch(client, [line(n, **body) for n, body in enumerate(bodies)]))
    live = [text_of(granite.post(CHAT, **body)) for body in bodies]
    assert list(map(said, results_in(client, batch.output_file_id))) == live


@pytest.fixture
def shell(echo, tmp_path):
    (tmp_path / "inhouse.toml").write_text(echo.config(model="batch_lines = 2"))
    source, target = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    return source, target, ["batch", source, "-o", target, "--config", tmp_path / "inhouse.toml"]


def read(path):
    return [json.loads(each) for each in path.read_bytes().splitlines()]


def test_the_command_resumes_after_a_kill(shell, echo):
    source, target, arguments = shell
    source.write_text(as_jsonl([line(number) for number in range(60)]))
    journal, echo.pause_s = target.with_name("out.jsonl.partial"), 0.1
    with subprocess.Popen([*INHOUSE, *arguments], stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: journal.exists() and journal.read_bytes().count(b"\n") > 4)
        process.send_signal(signal.SIGKILL)
    num_kept = journal.read_bytes().count(b"\n")
    with journal.open("ab") as file:
        file.write(b'{"id": "cut off')
    time.sleep(0.2)
    echo.reset()
    result = run(*arguments)
    assert result.returncode == 0 and "60/60" in result.stderr, result.stderr
    assert list(map(said, read(target))) == [f"say {number}" for number in range(60)]
    assert len(echo.chats) == 60 - num_kept
    assert {path.name for path in target.parent.iterdir()} == {
        "in.jsonl",
        "out.jsonl",
        "inhouse.toml",
    }


def test_the_command_runs_again_only_what_failed_or_was_edited(shell, echo):
    source, target, arguments = shell
    target.symlink_to("elsewhere.jsonl")
    source.write_text(as_jsonl([line(1), line(2), line(3, messages=7)]))
    result = run(*arguments)
    assert result.returncode == 1 and "1 of them failed" in result.stderr
    source.write_text(as_jsonl([line(1), line(2, messages=[user("new")]), line(3)]))
    echo.reset()
    assert run(*arguments).returncode == 0
    assert list(map(said, read(target))) == ["say 1", "new", "say 3"] and len(echo.chats) == 2
    assert target.is_symlink()


def test_the_command_overwrites_nothing_else(shell):
    source, target, arguments = shell
    source.write_text(as_jsonl([line(1)]) + "{\n")
    assert "Line 2 is not valid JSON" in run(*arguments).stderr
    source.write_text(as_jsonl([line(1)]))
    target.write_text("a thesis\n")
    assert "Name another" in run(*arguments).stderr and target.read_text() == "a thesis\n"
    target.unlink()
    run(*arguments)
    source.write_text(as_jsonl([line(2)]))
    assert "would be lost" in run(*arguments).stderr and said(read(target)[0]) == "say 1"
    assert not target.with_name("out.jsonl.partial").exists()
    assert "not a plain file" in run("batch", source, "-o", ".").stderr
