"""Files and uploads."""

import hashlib
import random
import re
import sys
from pathlib import Path

import openai
import pytest

from tests.support.files import noise, pdf, saved, url_of, words
from tests.support.keeping import files_with, sdk, upload
from tests.support.server import CHAT, Server, user


def test_a_file_comes_back_as_it_was_sent(client):
    data = random.Random(0).randbytes(1_300_000) + b"\r\n--"
    file = upload(client, data, "Größe 報告.bin", "user_data")
    assert (file.bytes, file.filename, file.expires_at) == (len(data), "Größe 報告.bin", None)
    assert client.files.wait_for_processing(file.id) == file
    assert client.files.content(file.id).content == data
    assert client.files.delete(file.id).deleted
    for action in (client.files.retrieve, client.files.content, client.files.delete):
        with pytest.raises(openai.NotFoundError):
            action(file.id)


@pytest.mark.parametrize("name", ["../../up.txt", "/etc/name", "<script>.html", "a;b'c%20.txt"])
def test_a_name_is_only_text(client, keeper, name):
    file = upload(client, "<script>", name)
    headers = keeper.http.get(f"/v1/files/{file.id}/content").headers
    assert file.filename == name and name not in keeper.log
    assert headers["content-type"] == "application/octet-stream"
    assert not set("</;'") & set(headers["content-disposition"].partition("''")[2])
    assert not [
        path
        for path in keeper.data_dir.parent.rglob("*")
        if "." in path.name[-5:] and path.suffix != ".toml"
    ]


def test_a_list_can_be_emptied_while_it_is_paged(client):
    ids = [upload(client, "x", purpose="vision").id for _ in range(7)]
    assert [each.id for each in client.files.list(purpose="vision", limit=3, order="asc")] == ids
    pages = client.files.list(purpose="vision", limit=2)
    assert [client.files.delete(each.id).id for each in pages] == ids[::-1]
    with pytest.raises(openai.BadRequestError, match="after"):
        client.files.list(after="file-unknown")


def test_lifetimes(client):
    file = upload(client, "x", expires_after={"anchor": "created_at", "seconds": 3600})
    assert file.expires_at == file.created_at + 3600
    file = upload(client, "x", purpose="batch")
    assert file.expires_at == file.created_at + 30 * 86_400
    with pytest.raises(openai.BadRequestError, match=r"expires_after\.seconds"):
        upload(client, "x", expires_after={"anchor": "created_at", "seconds": 5})


@pytest.mark.parametrize(
    ("parts", "param"),
    [
        ([("file", ("a", b"refused"))], "purpose"),
        ([("purpose", (None, "batch"))], "file"),
        ([("purpose", (None, "other")), ("file", ("a", b"refused"))], "purpose"),
        ([("purpose", (None, "batch")), ("file", (None, b"refused"))], "file"),
        (
            [("purpose", (None, "batch")), ("file", ("a", b"refused")), ("file", ("a", b"x"))],
            "file",
        ),
    ],
)
def test_a_bad_form_names_its_field_and_leaves_nothing(keeper, parts, param):
    reply = keeper.http.post("/v1/files", files=parts)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
    assert not files_with(keeper.data_dir, "refused")


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_largest_file_takes_no_memory(echo, tmp_path):
    path, size = tmp_path / "large", 512 * 1024**2
    with Server(config=echo.config()) as server, path.open("w+b") as source:
        upload(server.client, "warm")
        before = peak_memory(server)
        source.truncate(size)
        file = server.client.files.create(file=source, purpose="user_data")
        with server.client.files.with_streaming_response.content(file.id) as reply:
            assert sum(map(len, reply.iter_bytes())) == file.bytes == size
        assert peak_memory(server) - before < 30e6


def test_a_file_past_the_limit_is_refused(echo):
    with Server(config=echo.config("limits = { max_file = 1000 }")) as server:
        client = sdk(server)
        assert upload(client, "x" * 1000).bytes == 1000
        for size in (1001, 2_000_000):
            with pytest.raises(openai.APIStatusError, match=r"413.*max_file"):
                upload(client, "x" * size)
        with pytest.raises(openai.APIStatusError, match="max_file"):
            client.uploads.create(bytes=1001, filename="a", mime_type="a/b", purpose="batch")


def test_the_sdk_uploads_in_parts(client, tmp_path):
    data = random.Random(1).randbytes(250_000)
    (path := tmp_path / "scan.pdf").write_bytes(data)
    options = {"mime_type": "application/pdf", "purpose": "assistants", "part_size": 100_000}
    done = client.uploads.upload_file_chunked(
        file=path, md5=hashlib.md5(data).hexdigest(), **options
    )
    assert (done.status, done.file.filename) == ("completed", "scan.pdf")
    assert client.files.content(done.file.id).content == data


def test_an_upload_is_checked_and_completes_once(client, keeper):
    begun = client.uploads.create(bytes=12, filename="a", mime_type="a/b", purpose="batch")
    second, first = (
        client.uploads.parts.create(begun.id, data=d).id for d in (b"second", b"first-")
    )
    with pytest.raises(openai.BadRequestError, match="6 bytes"):
        client.uploads.complete(begun.id, part_ids=[first])
    with pytest.raises(openai.BadRequestError, match="md5"):
        client.uploads.complete(begun.id, part_ids=[first, second], md5="0" * 32)
    with pytest.raises(openai.BadRequestError, match="twice"):
        client.uploads.complete(begun.id, part_ids=[first, first])
    done = client.uploads.complete(begun.id, part_ids=[first, second])
    assert client.uploads.complete(begun.id, part_ids=[first, second]) == done
    assert client.files.content(done.file.id).content == b"first-second"
    client.files.delete(done.file.id)
    assert not files_with(keeper.data_dir, "first-")


def test_a_cancelled_upload_drops_its_parts(client, keeper):
    begun = client.uploads.create(bytes=9, filename="a", mime_type="a/b", purpose="batch")
    client.uploads.parts.create(begun.id, data=b"abandoned")
    assert client.uploads.cancel(begun.id).status == "cancelled"
    with pytest.raises(openai.BadRequestError, match="cancelled"):
        client.uploads.parts.create(begun.id, data=b"abandoned")
    assert not files_with(keeper.data_dir, "abandoned")


def test_a_file_id_stands_for_its_bytes_in_every_dialect(client, keeper, echo):
    picture, letter = saved(noise()), pdf(words("The rent is due in May"))
    image, document = upload(client, picture, "a.png").id, upload(client, letter, "rent.pdf").id
    inline = [
        {"type": "input_image", "image_url": url_of(picture)},
        {"type": "input_file", "filename": "rent.pdf", "file_data": url_of(letter)},
    ]
    by_id = [{"type": "input_image", "file_id": image}, {"type": "input_file", "file_id": document}]
    in_chat = [by_id[0], {"type": "file", "file": {"file_id": document}}]
    blocks = [
        {"type": kind, "source": {"type": "file", "file_id": file_id}}
        for kind, file_id in (("image", image), ("document", document))
    ]
    echo.replies = [(200, echo.script)] * 5
    keeper.post("/v1/responses", input=[user(inline)])
    first = keeper.post("/v1/responses", input=[user(by_id)])
    keeper.post(CHAT, messages=[user(in_chat)])
    keeper.post("/v1/messages", messages=[user(blocks)], max_tokens=5)
    keeper.post("/v1/responses", input="More", previous_response_id=first["id"])
    sent = [body["messages"][0] for body in echo.chats]
    assert "rent is due" in str(sent[0]) and sent == [sent[0]] * 5
    [listed] = client.responses.input_items.list(first["id"])
    assert [part.file_id for part in listed.content] == [image, document]

    client.files.delete(document)
    error = keeper.refusal("/v1/responses", 404, input=[user(by_id)])
    assert error["param"] == "input[0].content[1]" and document in error["message"]
