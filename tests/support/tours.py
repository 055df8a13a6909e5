"""Tours of the routes that a single request with a fixed body cannot reach.

Each is a generator of `Call`s, and is sent each reply's JSON. `text` holds the client's mark.
"""

from dataclasses import dataclass, field

from tests.support.files import pdf, url_of, words
from tests.support.keeping import as_jsonl, line
from tests.support.server import CHAT, user
from tests.support.sounds import hiss, wav


@dataclass
class Call:
    path: str
    body: dict | None = None
    method: str = ""  # by default POST with a body, and else GET
    files: dict = field(default_factory=dict)  # with these, the body is a form


def delete(path):
    return Call(path, method="DELETE")


def upload(content, purpose="assistants"):
    return Call("/v1/files", {"purpose": purpose}, files={"file": content.encode()})


def files(text):
    file = (yield upload(text))["id"]
    yield Call("/v1/files?limit=3")
    yield Call(f"/v1/files/{file}")
    yield Call(f"/v1/files/{file}/content")
    sent = {"file_data": url_of(pdf(words(text)), "application/pdf"), "filename": "a.pdf"}
    parts = [{"type": "file", "file": each} for each in ({"file_id": file}, sent)]
    yield Call(CHAT, {"messages": [user(parts)], "max_tokens": 5})
    yield delete(f"/v1/files/{file}")


def uploads(text):
    plan = {"filename": "a", "purpose": "assistants", "bytes": len(text), "mime_type": "text/plain"}
    at = f"/v1/uploads/{(yield Call('/v1/uploads', plan))['id']}"
    part = yield Call(f"{at}/parts", {}, files={"data": text.encode()})
    yield Call(f"{at}/complete", {"part_ids": [part["id"]]})
    yield Call(f"/v1/uploads/{(yield Call('/v1/uploads', plan))['id']}/cancel", {})


def batches(text):
    lines = [line(number, messages=[user(text)], max_tokens=200) for number in range(3)]
    file = (yield upload(as_jsonl(lines), "batch"))["id"]
    plan = {"input_file_id": file, "endpoint": CHAT, "completion_window": "24h"}
    at = f"/v1/batches/{(yield Call('/v1/batches', plan))['id']}"
    yield Call("/v1/batches?limit=3")
    yield Call(at)
    yield Call(f"{at}/cancel", {})


def vector_stores(text):
    first, second = (yield upload(text))["id"], (yield upload(text + "."))["id"]
    store = (yield Call("/v1/vector_stores", {}))["id"]
    at = f"/v1/vector_stores/{store}"
    yield Call(f"{at}/files", {"file_id": first})
    batch = f"{at}/file_batches/{(yield Call(f'{at}/file_batches', {'file_ids': [second]}))['id']}"
    yield Call(f"{batch}/cancel", {})
    for path in ("/v1/vector_stores?limit=3", at, batch, f"{batch}/files", f"{at}/files"):
        yield Call(path)
    yield Call(at, {"name": "renamed"})
    yield Call(f"{at}/files/{first}", {"attributes": {"year": 2027}})
    while (yield Call(f"{at}/files/{first}"))["status"] == "in_progress":
        pass
    yield Call(f"{at}/search", {"query": text})
    yield Call(f"{at}/files/{first}/content")
    tools = [{"type": "file_search", "vector_store_ids": [store]}]
    yield Call("/v1/responses", {"input": text, "tools": tools, "max_output_tokens": 5})
    yield delete(f"{at}/files/{first}")
    yield delete(at)


def conversations(text):
    conversation = (yield Call("/v1/conversations", {}))["id"]
    at = f"/v1/conversations/{conversation}"
    [item] = (yield Call(f"{at}/items", {"items": [user(text)]}))["data"]
    yield Call(
        "/v1/responses", {"input": text, "conversation": conversation, "max_output_tokens": 5}
    )
    yield Call(at, {"metadata": {"note": text}})
    for path in (at, f"{at}/items", f"{at}/items/{item['id']}"):
        yield Call(path)
    yield delete(f"{at}/items/{item['id']}")
    yield delete(at)


def responses(text):
    asked = {"input": text, "background": True, "ignore_eos": True, "max_output_tokens": 200}
    at = f"/v1/responses/{(yield Call('/v1/responses', asked))['id']}"
    yield Call(f"{at}/cancel", {})
    yield Call(at)
    yield Call(f"{at}/input_items")
    yield delete(at)
    yield Call("/v1/responses/compact", {"input": text})


def recordings(text):
    for task in ("transcriptions", "translations"):
        yield Call(f"/v1/audio/{task}", {"model": "whisper-1"}, files={"file": wav(hiss(1))})
