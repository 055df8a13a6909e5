"""A server under measurement. Only standard fields are sent, so every server gets the same."""

import http.client
import json
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from gateway.contract.errors import GatewayError

TIMEOUT_S = 600


class TargetError(GatewayError):
    """The server refused a request, or could not be reached."""


@dataclass
class Reply:
    first_s: float  # to the first text
    total_s: float
    prompt_tokens: int
    output_tokens: int
    text: str


class Target:
    def __init__(self, address: str, api_key: str | None = None, temperature: float = 0) -> None:
        """`address` is a base URL, and after a # the model; by default the first that it lists."""
        self._url, self._temperature = urlsplit(address), temperature
        if self._url.scheme not in ("http", "https") or not self._url.netloc:
            raise TargetError(f"'{address}' is not a base URL, such as http://127.0.0.1:8000/v1.")
        self._headers = {"Content-Type": "application/json"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self.model = self._url.fragment or self._first_model()
        self.label = f"{self._url.netloc} {self.model}"

    def ask(self, prompt: str, max_tokens: int, **extra: object) -> Reply:
        body = {
            "model": self.model,
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": max_tokens,
            "temperature": self._temperature,
            "stream": True,
            "stream_options": {"include_usage": True},
        } | extra
        if self._temperature:  # so that servers of one kind write the same text
            body["seed"] = zlib.crc32(prompt.encode()) >> 1
        start, first, usage = time.perf_counter(), None, None
        pieces: list[str] = []
        with self._send("POST", "/chat/completions", json.dumps(body)) as response:
            for chunk in self._chunks(response, bool(body["stream"])):
                if chunk.get("error"):
                    raise TargetError(f"{self._url.netloc} failed: {str(chunk['error'])[:200]}")
                usage = chunk.get("usage") or usage
                for choice in chunk.get("choices") or []:
                    delta = choice.get("delta") or {}
                    if any(map(delta.get, ("content", "reasoning_content", "reasoning"))):
                        pieces.append(delta.get("content") or "")
                        first = first or time.perf_counter() - start
        total = time.perf_counter() - start
        if not (usage or pieces):
            raise TargetError(f"{self._url.netloc} sent neither text nor usage.")
        # llama-cpp-python's streams carry no usage, but one piece a token.
        usage = usage or {"prompt_tokens": 0, "completion_tokens": len(pieces)}
        counts = usage["prompt_tokens"], usage["completion_tokens"]
        return Reply(first or total, total, *counts, "".join(pieces))

    def ask_all(
        self, prompts: list[str], users: int, max_tokens: int, **extra: object
    ) -> tuple[list[Reply], float]:
        """The replies, and the seconds that all took together."""
        start = time.perf_counter()
        with ThreadPoolExecutor(users) as pool:
            replies = list(pool.map(lambda prompt: self.ask(prompt, max_tokens, **extra), prompts))
        return replies, time.perf_counter() - start

    def _chunks(
        self, response: http.client.HTTPResponse, is_stream: bool
    ) -> Iterator[dict[str, Any]]:
        for line in response if is_stream else [response.read()]:
            if (line := line.removeprefix(b"data:").lstrip()).startswith(b"{"):
                try:
                    yield json.loads(line)
                except ValueError as error:
                    raise TargetError(f"{self._url.netloc} sent broken JSON.") from error

    def _first_model(self) -> str:
        with self._send("GET", "/models") as response:
            try:
                return str(json.load(response)["data"][0]["id"])
            except (ValueError, LookupError, TypeError) as error:
                raise TargetError(
                    f"{self._url.netloc} lists no model. Name one: URL#MODEL."
                ) from error

    @contextmanager
    def _send(
        self, method: str, path: str, body: str | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        kind = (
            http.client.HTTPSConnection
            if self._url.scheme == "https"
            else http.client.HTTPConnection
        )
        try:
            with closing(kind(self._url.netloc, timeout=TIMEOUT_S)) as link:
                link.request(method, self._url.path.rstrip("/") + path, body, self._headers)
                response = link.getresponse()
                if response.status != 200:
                    text = response.read()[:200].decode(errors="replace")
                    raise TargetError(f"{self._url.netloc} answered {response.status}: {text}")
                yield response
        except (OSError, http.client.HTTPException) as error:
            raise TargetError(
                f"No answer from {self._url.netloc} ({error}). Is it running?"
            ) from error
