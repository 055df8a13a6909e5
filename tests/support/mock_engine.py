"""An upstream server that says what a test tells it to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def chunk(finish=None, index=0, **delta):
    return {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}


HELLO = [chunk(content="Hello"), chunk("stop")]


class MockEngine:
    """`script` holds chunks, raw bytes, and functions that get the handler."""

    def __init__(self):
        self.reset()
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                mock.requests.append((self.path, dict(self.headers), body))
                self.send_response(mock.status)
                for name, value in mock.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                for item in mock.script:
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
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def reset(self):
        self.status, self.headers, self.script, self.requests = 200, {}, HELLO, []

    def refuse(self, status, body):
        self.status, self.script = status, [json.dumps(body).encode()]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
