"""A Hub and a tiktoken mirror in one, on loopback."""

import json
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.assets.samples import NAME, Files, commit_of, hub_id, is_lfs

PAGE = 4


class Mirror(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes: Files = {}
        self.trees: dict[str, list[dict[str, object]]] = {}
        self.requests: list[tuple[str, str | None]] = []  # the path, and the Range header
        self.token: str | None = None
        self.cut_at: int | None = None  # no byte of a file past this one is sent
        self.honours_range = True
        self.lists_commits = True  # if not, it lists branches by their names
        self.limits: dict[str, list[dict[str, str]]] = {}  # a part of a path: each 429's headers
        self.before_listing: Callable[[], object] = lambda: None

    def publish(self, files: Files, name: str = NAME, ref: str = "main") -> str:
        commit = commit_of(files)
        info = json.dumps({"sha": commit, "cardData": {"license": "mit"}}).encode()
        for revision in (ref, commit):
            self.routes[f"/api/models/{name}/revision/{revision}"] = info
        tree = self.trees[f"/api/models/{name}/tree/{commit if self.lists_commits else ref}"] = []
        for path, data in files.items():
            self.routes[f"/{name}/resolve/{commit}/{path}"] = data
            entry = {"type": "file", "path": path, "size": len(data), "oid": hub_id("", data)}
            tree.append(entry | {"lfs": {"oid": hub_id(path, data)}} if is_lfs(path) else entry)
        return commit

    def downloads(self) -> set[str]:
        return {path.split("/", 5)[5] for path, _ in self.requests if "/resolve/" in path}


class Handler(BaseHTTPRequestHandler):
    server: Mirror

    def do_GET(self) -> None:
        mirror, url, span = self.server, urlsplit(self.path), self.headers["Range"]
        mirror.requests.append((url.path, span))
        if limits := next((v for k, v in mirror.limits.items() if k in url.path and v), None):
            self.send_response(429)
            for name, value in (limits.pop(0) | {"Content-Length": "0"}).items():
                self.send_header(name, value)
            self.end_headers()
        elif mirror.token and self.headers["Authorization"] != f"Bearer {mirror.token}":
            self.answer(401, b"")
        elif url.path in mirror.trees:
            mirror.before_listing()
            tree, start = mirror.trees[url.path], int(url.query.partition("cursor=")[2] or 0)
            link = f'<{mirror.url}{url.path}?cursor={start + PAGE}>; rel="next"'
            page = json.dumps(tree[start : start + PAGE]).encode()
            self.answer(200, page, link=link if start + PAGE < len(tree) else None)
        elif url.path in mirror.routes:
            start = int(span[6:-1]) if span and mirror.honours_range else 0
            limit = None if mirror.cut_at is None else mirror.cut_at - start
            self.answer(206 if start else 200, mirror.routes[url.path][start:], limit)
        else:
            self.answer(404, b"")

    def answer(self, status: int, body: bytes, limit: int | None = None, link: str | None = None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if link:
            self.send_header("Link", link)
        self.end_headers()
        self.wfile.write(body[:limit])

    def log_message(self, *args: object) -> None:
        """Requests are kept in `Mirror.requests`."""
