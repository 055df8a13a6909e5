"""An upstream server that says what a test tells it to."""

import json
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def chunk(finish=None, index=0, **delta):
    return {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}


HELLO = [chunk(content="Hello"), chunk("stop")]


def listing(owner):
    return {"/v1/models": {"data": [{"id": "org/model", "owned_by": owner}]}}


# What gives each engine away.
PAGES = {
    "vllm": listing("vllm"),
    "llama": listing("llamacpp"),
    "inhouse": listing("inhouse"),
    "ollama": listing("library") | {"/": b"Ollama is running"},
    "tgi": listing("org/model") | {"/info": {"router": "text-generation-router"}},
    "other": {},
}


def _unless_hung_up(*_):
    if not isinstance(sys.exception(), ConnectionError):
        traceback.print_exc()


class MockEngine:
    """`script` holds chunks, raw bytes, and functions that get the handler.

    `answer`, where set, makes a status and a script of each request's body instead.
    `pages` are what it answers to GET, by path.
    """

    def __init__(self, pages=None):
        self.pages = pages or {}
        self.reset()
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                page = mock.pages.get(self.path)
                self.send_response(404 if page is None else 200)
                self.end_headers()
                self.wfile.write(page if isinstance(page, bytes) else json.dumps(page).encode())

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                mock.requests.append((self.path, dict(self.headers), body))
                status, script = mock.answer(body) if mock.answer else (mock.status, mock.script)
                self.send_response(status)
                for name, value in mock.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                for item in script:
                    if callable(item):
                        item(self)
                    else:
                        self.wfile.write(
                            item
                            if isinstance(item, bytes)
                            else f"data: {json.dumps(item)}\r\n\r\n".encode()
                        )

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = _unless_hung_up
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def reset(self):
        self.status, self.headers, self.script, self.requests = 200, {}, HELLO, []
        self.answer = None

    @property
    def bodies(self):
        return [body for _, _, body in self.requests]

    def refuse(self, status, body):
        self.status, self.script = status, [json.dumps(body).encode()]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
