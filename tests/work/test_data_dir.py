"""What the data folder promises: privacy, deletion, quotas, expiry, and a full disk."""

import hashlib
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import openai
import pytest

from tests.support.keeping import (
    ended,
    files_with,
    later_by,
    line,
    results_in,
    sdk,
    server_on,
    start_batch,
    store_of,
    upload,
)
from tests.support.server import INHOUSE, Server, user, wait_for

DAY_S = 86_400


def keys(**names):
    entries = (
        f'{{ name = "{name}", sha256 = "{hashlib.sha256(name.encode()).hexdigest()}"{more} }}'
        for name, more in names.items()
    )
    return f"keys = [{', '.join(entries)}]"


def test_the_folder_is_made_at_first_use_and_is_private(echo):
    with Server(config=echo.config()) as server:
        server.post("/v1/responses", input="a prompt")
        assert not server.data_dir.exists()
        store_of(server.client, {"a": "text"})
        server.post("/v1/responses", input="a prompt")
        assert not files_with(server.data_dir, "a prompt")
        paths = [server.data_dir, *server.data_dir.rglob("*")]
        assert not [path for path in paths if path.stat().st_mode & 0o077 and path.name != "lock"]


def test_responses_last_on_the_disk_if_the_operator_chooses(echo, tmp_path):
    config = echo.config("responses_on_disk = true")
    with server_on(tmp_path, config) as server:
        response = server.client.responses.create(input="a prompt", background=True)
        wait_for(lambda: server.client.responses.retrieve(response.id).status == "completed")
    with server_on(tmp_path, config) as server:
        assert server.client.responses.retrieve(response.id).output_text == "a prompt"
        server.client.responses.delete(response.id)
        assert not files_with(tmp_path, "a prompt")


def test_a_server_that_cannot_write_starts_and_says_why(echo, tmp_path):
    (tmp_path / "file").touch()
    with server_on(tmp_path / "file" / "data", echo.config()) as server:
        assert server.chat()
        error = server.refusal("/v1/conversations", 503)
        assert error["code"] == "data_unavailable" and "Not a directory" in error["message"]


def test_foreign_folders_a_later_format_and_a_lost_database_are_left_alone(echo, tmp_path):
    (foreign := tmp_path / "servers" / "web").mkdir(parents=True)
    (foreign / "site.conf").touch()
    with server_on(tmp_path, echo.config()) as server:
        upload(server.client, "precious")
    assert list(foreign.iterdir()) == [foreign / "site.conf"]
    with closing(sqlite3.connect(tmp_path / "data.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with server_on(tmp_path, echo.config()) as server:
        assert "format 2" in server.refusal("/v1/conversations", 503)["message"]
        (tmp_path / "data.sqlite").unlink()
        assert "backup" in server.refusal("/v1/conversations", 503)["message"]
    assert files_with(tmp_path, "precious")


def test_no_key_can_tell_anothers_things_from_none(echo):
    with Server(config=echo.config(keys(ann="", bob="")), key="ann") as server:
        ann = server.client
        store = store_of(ann, {"a": "text"})
        file = ann.files.list().data[0].id
        conversation = ann.conversations.create(items=[user("a")]).id
        ids = {
            "file_id": file,
            "vector_store_id": store,
            "conversation_id": conversation,
            "item_id": ann.conversations.items.list(conversation).data[0].id,
            "upload_id": ann.uploads.create(
                bytes=0, filename="a", mime_type="a/b", purpose="batch"
            ).id,
            "batch_id": start_batch(ann, [line(1)]).id,
        }
        body = {
            "file_id": file,
            "file_ids": [file],
            "input_file_id": file,
            "query": "a",
            "part_ids": [],
        }
        body |= {"attributes": {}, "metadata": {}, "items": [], "endpoint": "/v1/responses"}
        tool = {"type": "file_search", "vector_store_ids": [store]}
        requests = [
            (method, path.format(**ids), body)
            for path, methods in server.http.get("/openapi.json").json()["paths"].items()
            for method in methods
            if ids.keys() & set(re.findall(r"{(\w+)}", path))
        ] + [
            ("post", "/v1/batches", body),
            ("post", "/v1/vector_stores", body),
            ("post", "/v1/responses", {"input": "a", "conversation": conversation}),
            ("post", "/v1/responses", {"input": "a", "tools": [tool]}),
            ("post", "/v1/responses", {"input": [user([{"type": "input_file", "file_id": file}])]}),
        ]
        assert len(requests) > 30
        headers = {"Authorization": "Bearer bob"}
        for method, path, sent in requests:
            content = {"files": {"data": b"x"}} if path.endswith("/parts") else {"json": sent}
            reply = server.http.request(method, path, headers=headers, **content)
            assert (reply.status_code, reply.json()["error"]["code"]) == (404, "not_found"), path
        for path in ("/v1/files", "/v1/batches", "/v1/vector_stores"):
            assert server.http.get(path, headers=headers).json()["data"] == []
            assert server.http.get(path).json()["data"]


def test_every_text_and_list_in_a_body_has_a_bound(keeper):
    """But an item's content, which max_body bounds, and a filter's, which is not stored."""
    described = keeper.http.get("/openapi.json").json()

    def unbounded(schema, place):
        name = schema.get("$ref", "").rpartition("/")[2]
        schema = described["components"]["schemas"][name] if name not in ("", "Filter") else schema
        bound = {"string": "maxLength", "array": "maxItems"}.get(schema.get("type"))
        if "additionalProperties" in schema:
            bound = "maxProperties"
        if bound and not schema.keys() & {bound, "enum"}:
            yield place
        for key, inner in schema.get("properties", {}).items():
            yield from unbounded(inner, key)
        for inner in (
            *schema.get("anyOf", ()),
            *filter(None, map(schema.get, ["items", "additionalProperties"])),
        ):
            yield from unbounded(inner, place)

    bodies = [
        methods.get("post", {}).get("requestBody", {}).get("content", {}).get("application/json")
        for path, methods in described["paths"].items()
        if re.match("/v1/(uploads|batches|vector_stores|conversations)", path)
    ]
    schemas = [body["schema"] for body in bodies if body]
    assert len(schemas) == 12 and [place for each in schemas for place in unbounded(each, "")] == []


def test_deleting_takes_the_text_off_the_disk(client, keeper):
    def secret(number):
        return f"Geheimnis{number}x"

    conversations = [
        client.conversations.create(items=[user(secret(n) * (1 + n % 5 * 40))]) for n in range(60)
    ]
    stores = [store_of(client, {secret(n): secret(n)}, name=secret(n + 10)) for n in (100, 101)]
    files = [client.vector_stores.files.list(store).data[0].id for store in stores]
    batch = ended(client, start_batch(client, [line(secret(200))]))
    for conversation in conversations[::2]:
        client.conversations.delete(conversation.id)
    client.files.delete(files[0])
    client.vector_stores.delete(stores[1])
    client.files.delete(batch.input_file_id)
    client.files.delete(batch.output_file_id)
    kept = [
        n for n in [*range(60), 100, 101, 110, 111, 200] if files_with(keeper.data_dir, secret(n))
    ]
    assert kept == [*range(1, 60, 2), 101, 110]
    assert len(files_with(keeper.data_dir / "blobs", secret(101))) == 1  # the file, and no index


def test_a_quota_is_one_keys_and_deleting_frees_it(echo):
    with Server(config=echo.config(keys(ann=", max_data = 100000", bob="")), key="ann") as server:
        ann, bob = server.client, server.client.with_options(api_key="bob")
        file = upload(ann, "x" * 60_000)
        with pytest.raises(openai.APIStatusError, match=r"413.*max_data"):
            upload(ann, "x" * 60_000)
        upload(bob, "x" * 200_000)
        [failed] = ann.vector_stores.files.list(ann.vector_stores.create(file_ids=[file.id]).id)
        store = failed.vector_store_id
        [failed] = wait_for(lambda: ann.vector_stores.files.list(store, filter="failed").data)
        assert "max_data" in failed.last_error.message
        ann.files.delete(file.id)

        echo.pause_s = 0.08
        batch = ended(ann, start_batch(ann, [line(number) for number in range(250)]))
        assert (batch.status, batch.errors.data[0].code) == ("failed", "quota_exceeded")
        done, left = (results_in(ann, each) for each in (batch.output_file_id, batch.error_file_id))
        assert done and len(done + left) == 250


def test_a_batch_is_held_to_its_keys_rate_and_uses_none_of_the_live_one(echo):
    config = echo.config(keys(ann=", requests_per_minute = 4"))
    with Server(config=config, key="ann") as server:
        start_batch(server.client, [line(number) for number in range(6)])
        wait_for(lambda: "got 429" in server.log and len(echo.chats) >= 4, timeout_s=10)
        assert len(echo.chats) == 4 and server.chat()


def test_things_expire_while_the_server_is_away(echo, tmp_path):
    with server_on(tmp_path, echo.config()) as server:
        client = server.client
        upload(client, "for an hour", expires_after={"anchor": "created_at", "seconds": 3600})
        store = store_of(
            client, {"a": "for ever"}, expires_after={"anchor": "last_active_at", "days": 1}
        )
        begun = client.uploads.create(bytes=6, filename="a", mime_type="a/b", purpose="batch")
        client.uploads.parts.create(begun.id, data=b"a part")
        echo.pause_s = 1
        batch = start_batch(client, [line(number) for number in range(100)])
    with server_on(tmp_path, echo.config(), command=later_by(2 * DAY_S)) as server:
        client = sdk(server)
        assert (
            ended(client, batch).status == client.vector_stores.retrieve(store).status == "expired"
        )
        with pytest.raises(openai.BadRequestError, match="expired"):
            client.vector_stores.search(store, query="a")
        assert [
            len(files_with(tmp_path, text)) for text in ("for an hour", "a part", "for ever")
        ] == [0, 0, 1]
    config = echo.config(f"limits = {{ max_data_age = {DAY_S} }}")
    with server_on(tmp_path, config, command=later_by(4 * DAY_S)):
        wait_for(lambda: not any((tmp_path / "blobs").iterdir()))


def test_a_replica_keeps_nothing_unless_it_has_a_data_dir(echo, tmp_path):
    config = echo.config(f'state_url = "unix://{tmp_path}/no-redis"')
    with Server(config=config) as server:
        for path in ("/v1/conversations", "/v1/vector_stores"):
            assert server.refusal(path)["code"] == "no_data_dir"
    with server_on(tmp_path, config) as server:
        assert server.post("/v1/conversations")


def test_two_servers_on_one_folder_never_share_a_job(echo, tmp_path):
    echo.pause_s = 0.15
    lines = [line(number) for number in range(120)]
    with server_on(tmp_path, echo.config()) as second:
        with server_on(tmp_path, echo.config()) as first:
            assert ended(second.client, start_batch(first.client, lines)).status == "completed"
            assert len(echo.chats) == 120 and "job=" not in second.log
            batch = start_batch(first.client, lines)
            wait_for(lambda: second.client.batches.retrieve(batch.id).request_counts.completed)
        results = results_in(second.client, ended(second.client, batch).output_file_id)
        assert [each["custom_id"] for each in results] == [str(number) for number in range(120)]


def fill_up(path):
    with path.open("ab", buffering=0) as filler, pytest.raises(OSError, match="space"):
        while True:
            filler.write(os.urandom(4096))


def test_a_full_disk_loses_nothing(echo, tmp_path):
    script = f'mount -t tmpfs -o size=24m none {tmp_path} && exec "$@"'
    in_small_disk = ["unshare", "-rm", "sh", "-c", script, "sh"]
    if subprocess.run(["env", *in_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a small disk")
    with server_on(tmp_path / "data", echo.config(), command=[*in_small_disk, *INHOUSE]) as server:
        client, disk = sdk(server), Path(f"/proc/{server.process.pid}/root{tmp_path}")
        first, second = upload(client, "kept"), upload(client, "x" * 100_000)
        wait_for((disk / "data" / "spare").exists)
        echo.pause_s = 0.1
        batch = start_batch(client, [line(number) for number in range(200)])
        wait_for(lambda: client.batches.retrieve(batch.id).request_counts.completed)
        fill_up(disk / "filler")
        with pytest.raises(openai.InternalServerError, match="is full"):
            upload(client, "refused" * 100_000)
        assert client.files.content(first.id).content == b"kept"
        wait_for(lambda: len(echo.chats) == 200)
        assert client.batches.retrieve(batch.id).status == "in_progress"
        for file in (first, second):
            fill_up(disk / "filler")  # what filled the disk takes whatever comes free
            assert client.files.delete(file.id).deleted
        (disk / "filler").unlink()
        results = results_in(client, ended(client, batch).output_file_id)
        assert [each["custom_id"] for each in results] == [str(number) for number in range(200)]
        assert not files_with(disk, "refused")
