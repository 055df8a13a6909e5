"""What a server writes to its audit log, and what it does when it cannot."""

import hmac
import json
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.audit import audited, id_of, records_in
from tests.support.keeping import (
    Echo,
    as_jsonl,
    ended,
    line,
    results_in,
    sdk,
    start_batch,
    store_of,
)
from tests.support.server import CHAT, COMPLETIONS, Server, run, user, wait_for

SECRET = "Пациент Иванов"
ASK = {"messages": [user(SECRET)]}


@pytest.fixture
def echo():
    engine = Echo()
    yield engine
    engine.close()


def test_each_route_leaves_a_record_with_no_text(log, echo, inhouse):
    config = echo.config(audited(log, content=False), "defaults = { top_p = 0.5 }")
    with Server("--api-key", "sk-hush", config=config, key="sk-hush") as server:
        sent = {
            CHAT: ASK | {"stream": True, "seed": 7, "stop": SECRET + "!", "temperature": 0.25},
            COMPLETIONS: {"prompt": SECRET},
            "/v1/responses": {"input": SECRET},
            "/v1/messages": ASK | {"max_tokens": 9, "model": "echo"},
            "/generate": {"prompt": SECRET},
            "/v1/embeddings": {"input": SECRET, "model": "words"},
        }
        ids = [id_of(server.http.post(path, json=body)) for path, body in sent.items()]
        records = records_in(log)  # with no wait: a reply ends only once its record is there
        assert [(each["request_id"], each["route"]) for each in records] == list(
            zip(ids, sent, strict=True)
        )
        assert {(each["key"], each["outcome"]) for each in records} == {("default", "done")}
        chat = records[0]
        assert (chat["seed"], chat["prompt_tokens"], chat["completion_tokens"]) == (7, 5, 2)
        assert chat["settings"]["sampling"] == {"top_p": 0.5, "temperature": 0.25}
        assert chat["served_by"]["fingerprint"] == server.post(CHAT, **ASK)["system_fingerprint"]

        key = bytes.fromhex(log.with_name("audit.jsonl.key").read_text())
        output = {"choices": [{"text": SECRET, "finish_reason": "stop"}]}
        text = json.dumps(output, ensure_ascii=False, separators=(",", ":"))
        assert chat["output_hash"] == hmac.new(key, (ids[0] + text).encode(), "sha256").hexdigest()
        server.post(CHAT, **ASK, cache_salt=SECRET)
        first, second = records_in(log)[-2:]
        assert all(first[name] != second[name] for name in ("input_hash", "output_hash"))

        client = sdk(server)
        batch = ended(client, start_batch(client, [line(1, model="echo", **ASK)]))
        [result], last = results_in(client, batch.output_file_id), records_in(log)[-1]
        assert (last["request_id"], last["job"]) == (result["response"]["request_id"], batch.id)
        store = store_of(client, {"notes.txt": SECRET})
        assert records_in(log)[-1]["job"] == store
        tools = [{"type": "file_search", "vector_store_ids": [store]}]
        searched = id_of(server.http.post("/v1/responses", json={"input": SECRET, "tools": tools}))
        tasks = [each["task"] for each in records_in(log) if each["request_id"] == searched]
        assert tasks == ["embed", "generate"]

        server.refusal(CHAT, 404, messages=[user([{"type": "file", "file": {"file_id": "none"}}])])
        assert records_in(log)[-1]["outcome"] == "refused"
        server.refusal(CHAT, **ASK, max_tokens=10**6)
        echo.replies = [(500, [b"{}"])] * 3
        server.refusal(CHAT, 502, **ASK)
        refused, failed = records_in(log)[-2:]
        assert (refused["outcome"], refused["error"]) == ("refused", "context_length_exceeded")
        assert failed["outcome"] == "failed"

    for path in log.parent.iterdir():
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "Иванов" not in json.dumps(records_in(log), ensure_ascii=False)
    assert "sk-hush" not in log.read_text()
    inhouse("audit", "verify", log)
    assert "an upstream server, not fused" in inhouse("replay", log, ids[0], status=1).out
    assert "x-request-id" in inhouse("replay", log, "chatcmpl-1", status=1).err


@pytest.mark.skipif(sys.platform != "linux", reason="it limits another process")
def test_while_the_log_cannot_be_written_requests_are_refused(log, echo, inhouse):
    import resource

    def limit_files(num_bytes):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (num_bytes, -1))

    def health():
        return server.http.get("/health").json()

    with Server(config=echo.config(audited(log))) as server:
        server.post(CHAT, **ASK)
        limit_files(log.stat().st_size + 100)
        events = server.http.post(CHAT, json=ASK | {"stream": True}).text
        assert "audit_failed" in events and '"stop"' not in events and "[DONE]" not in events
        assert "The audit log cannot be written (File too large)" in health()["error"]["message"]
        assert server.refusal(CHAT, 503, **ASK)["code"] == "audit_failed"
        assert len(echo.chats) == 2
        limit_files(-1)
        wait_for(lambda: health().get("status") == "ok")
        late = json.loads(log.read_bytes().splitlines()[-1])
        assert (late["number"], late["error"]) == (2, "audit_failed")

        log.rename(f"{log}.1")
        log.mkdir()
        wait_for(lambda: "not a regular file" in str(health()))  # with no request to find it out
        log.rmdir()
        wait_for(lambda: health().get("status") == "ok")
        server.post(CHAT, **ASK)
    said = inhouse("audit", "verify", log).err
    assert "a torn record" in said and "chain of 3 records" in said


def test_processes_share_a_log_that_is_rotated_meanwhile(log, echo, inhouse, tmp_path):
    (tmp_path / "in.jsonl").write_text(as_jsonl(map(line, range(100))))
    with Server(config=echo.config(audited(log))) as server, ThreadPoolExecutor(4) as pool:
        flags = ["-o", tmp_path / "out.jsonl", "--config", server.config_file]
        batch, num_live = pool.submit(run, "batch", tmp_path / "in.jsonl", *flags), 0
        while not batch.done():
            num_live += len(list(pool.map(lambda _: server.post(CHAT, **ASK), range(6))))
            if num_live % 60 == 0:
                log.rename(f"{log}.{num_live}")
        assert batch.result().returncode == 0, batch.result().stderr
    assert f"chain of {100 + num_live:,} records" in inhouse("audit", "verify", log).err


def test_a_log_that_cannot_be_opened_stops_the_start(tmp_path, inhouse, monkeypatch):
    (tmp_path / "notes").write_text("Not a log")
    for path, words in {"notes": "is not an audit log", "notes/log": "Cannot write"}.items():
        started = run("serve", "--port", 0, env={"INHOUSE_AUDIT_LOG": str(tmp_path / path)})
        assert started.returncode == 1 and words in started.stderr
    assert (tmp_path / "notes").read_text() == "Not a log"
    monkeypatch.setenv("INHOUSE_AUDIT_CONTENT", "true")
    assert "audit_log is not" in inhouse("list", status=1).err
