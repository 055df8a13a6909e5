"""For tests of what a server keeps: files, batches, vector stores and conversations."""

import json
import re
import sys
import time
import zlib

import openai

from tests.support.mock_engine import PAGES, MockEngine, chunk
from tests.support.server import CHAT, Server, user, wait_for

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ENDED = ("completed", "failed", "cancelled", "expired")


class Echo(MockEngine):
    """It repeats the last message, and embeds a text by its words. So a server needs no torch."""

    def __init__(self):
        super().__init__(PAGES["vllm"])

    def reset(self):
        super().reset()
        self.answer, self.pause_s, self.replies = self._answer, 0, []

    def _answer(self, body):
        time.sleep(self.pause_s)
        if "input" in body:
            data = [{"index": i, "embedding": _vector(t)} for i, t in enumerate(body["input"])]
            return 200, [json.dumps({"data": data}).encode()]
        if self.replies:
            return self.replies.pop(0)
        if "prompt" in body:
            text = {"index": 0, "text": str(body["prompt"]), "finish_reason": "stop"}
            return 200, [{"choices": [text]}]
        usage = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}
        return 200, [chunk(content=body["messages"][-1]["content"]), chunk("stop"), usage]

    @property
    def chats(self):
        return [body for body in self.bodies if "messages" in body]

    def config(self, top="", model="", window=8000):
        return f"""
            search_embedder = "words"
            {top}
            [[models]]
            name = "echo"
            aliases = ["gpt-*"]
            upstream = ["{self.url}"]
            tokenizer = "cl100k_base"
            max_context = {window}
            {model}
            [[models]]
            name = "words"
            upstream = ["{self.url}"]
            max_context = 400
        """


def _vector(text):
    vector = [0.01] + [0.0] * 63
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % 64] += 1
    return vector


def later_by(seconds):
    """The `inhouse` command, with a clock that is ahead."""
    code = (
        "import time; now, now_ns = time.time, time.time_ns; "
        f"time.time = lambda: now() + {seconds}; "
        f"time.time_ns = lambda: now_ns() + {seconds} * 10**9; import gateway.__main__"
    )
    return [sys.executable, "-c", code]


def server_on(folder, config, **options):
    return Server(config=config, env={"INHOUSE_DATA_DIR": str(folder)}, **options)


def sdk(server, key=None):
    """The openai SDK, with each reply checked against OpenAI's description."""
    key = key or server.client.api_key
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=key, max_retries=0, http_client=server.http
    )


def upload(client, content, name="notes.txt", purpose="assistants", **options):
    data = content.encode() if isinstance(content, str) else content
    return client.files.create(file=(name, data), purpose=purpose, **options)


def store_of(client, files, **options):
    """A vector store that has indexed these contents, by name."""
    ids = [upload(client, content, name).id for name, content in files.items()]
    store = client.vector_stores.create(file_ids=ids, **options)
    wait_for(lambda: client.vector_stores.retrieve(store.id).status == "completed")
    return store.id


def line(custom_id, url=CHAT, **body):
    body = body or {"model": "echo", "messages": [user(f"say {custom_id}")]}
    return {"custom_id": str(custom_id), "method": "POST", "url": url, "body": body}


def as_jsonl(lines):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in lines)


def start_batch(client, lines, endpoint=CHAT, **options):
    content = as_jsonl(lines) if isinstance(lines, list) else lines
    file = upload(client, content, "in.jsonl", "batch")
    return client.batches.create(
        input_file_id=file.id, endpoint=endpoint, completion_window="24h", **options
    )


def ended(client, batch, timeout_s=60):
    wait_for(lambda: client.batches.retrieve(batch.id).status in ENDED, timeout_s)
    return client.batches.retrieve(batch.id)


def results_in(client, file_id):
    content = client.files.content(file_id).content if file_id else b""
    return [json.loads(each) for each in content.splitlines()]


def files_with(folder, text):
    return [p.name for p in folder.rglob("*") if p.is_file() and text.encode() in p.read_bytes()]
