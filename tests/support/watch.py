"""Watches a server's memory, and another client's stream, while something is sent to it."""

import re
import threading
import time
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import httpx

from tests.support.server import COMPLETIONS, wait_for

WORDS = "the ferry left at dawn and fog lifted over a harbour where gulls were calling"


class Watch:
    """`with Watch(server, model) as watch:` keeps a stream of that model going. Linux only."""

    def __init__(self, server, model):
        self._proc, self._url = Path(f"/proc/{server.process.pid}"), server.url + COMPLETIONS
        self._body = {"model": model, "max_tokens": 300, "ignore_eos": True, "stream": True}
        # Only words: a token with no text sends no chunk, and two steps would seem one silence.
        words = server.post("/tokenize", model=model, text=[WORDS])["token_ids"][0]
        self._body["logit_bias"] = dict.fromkeys(words, 100)
        self._arrivals, self._is_over = [], threading.Event()
        self._bystander = threading.Thread(target=self._stream)

    def __enter__(self):
        self._bystander.start()
        self._await_arrival()
        return self

    def __exit__(self, *_):
        self._is_over.set()
        self._bystander.join()

    @contextmanager
    def measuring(self):
        """Gives the growth of peak memory in bytes, and a stream's longest silence.

        A stream that ends is followed by a new one. The wait for that is `restart_s`.
        """
        (self._proc / "clear_refs").write_text("5")  # the peak starts again from here
        before, first = self._bytes("VmRSS"), len(self._arrivals) - 1
        result, started = SimpleNamespace(), time.monotonic()
        yield result
        result.seconds = time.monotonic() - started
        self._await_arrival()
        gaps = [(b - a, is_new) for (a, _), (b, is_new) in pairwise(self._arrivals[first:])]
        result.growth = self._bytes("VmHWM") - before
        result.silence_s = max((gap for gap, is_new in gaps if not is_new), default=0)
        result.restart_s = max((gap for gap, is_new in gaps if is_new), default=0)

    def _bytes(self, name):
        return 1024 * int(re.search(rf"{name}:\s+(\d+)", (self._proc / "status").read_text())[1])

    def _await_arrival(self):
        count = len(self._arrivals)
        wait_for(lambda: len(self._arrivals) > count)

    def _stream(self):
        while not self._is_over.is_set():
            with httpx.stream(
                "POST", self._url, json=self._body, timeout=120, trust_env=False
            ) as reply:
                for index, _ in enumerate(reply.iter_raw()):
                    self._arrivals.append((time.monotonic(), index == 0))
                    if self._is_over.is_set():
                        return
