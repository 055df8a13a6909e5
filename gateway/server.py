"""The process's life: listen, load, announce, serve, drain."""

import asyncio
import json
import os
import shlex
import signal
import socket
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import uvicorn

from gateway.app import create_app
from gateway.errors import SettingsError
from gateway.generation.service import Service
from gateway.settings import Settings

KEEP_ALIVE_S = 650  # past the idle limits of proxies and client pools, so that they close first
NUM_HELPER_THREADS = 32  # for tokenizing and the like: one huge prompt must not hold up the rest


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would close the port at once, and a drain needs it open."""
        yield


def serve(settings: Settings) -> int:
    try:
        from uvloop import new_event_loop
    except ImportError:  # there is none for Windows
        from asyncio import new_event_loop  # type: ignore[assignment]

    with _listen(settings) as listener, asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(_run(settings, listener))
    return 0


async def _run(settings: Settings, listener: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(NUM_HELPER_THREADS))
    service = Service(settings)
    server = _Server(
        uvicorn.Config(
            create_app(service),
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=5,
        )
    )
    stop = asyncio.Event()

    def on_signal(number: int, _frame: object) -> None:
        # A load cannot be cancelled, and there is nothing to drain yet. A second signal insists.
        if service.status == "starting" or stop.is_set():
            os._exit(0 if number == signal.SIGTERM else 130)
        loop.call_soon_threadsafe(stop.set)

    signal.signal(signal.SIGINT, on_signal)
    signal.signal(signal.SIGTERM, on_signal)
    serving = asyncio.create_task(server.serve([listener]))  # /health says "starting" meanwhile
    try:
        await service.start()
        _announce(service, listener)
        await stop.wait()
        print("Stopping once the running requests are done. Ctrl-C stops now.", file=sys.stderr)
        await service.drain()
    finally:
        server.should_exit = True
        await serving
        service.close()


def _listen(settings: Settings) -> socket.socket:
    """Before any model loads, so that a taken port is known at once."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise SettingsError(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror or error}. "
            "Stop what is using it, or choose another with --host and --port."
        ) from error


def _announce(service: Service, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    backends = [entry.model for entry in service.registry.entries if entry.model]
    lines = [f"inhouse is ready at {url}/v1"]
    for info in (backend.info for backend in backends):
        facts = [f"window {info.window:,}", f"runner {info.runner}", info.details]
        lines.append(f"  {info.name}: {', '.join(filter(None, facts))}")
    if service.settings.encodings:
        lines.append(f"  encodings: {', '.join(service.settings.encodings)}")

    route = "/tokenize"
    generators = [backend for backend in backends if backend.info.kind == "generation"]
    example: dict[str, object] = {"text": "Hello, how are you?"}
    if generators and not service.settings.count_only:
        example = {"model": generators[0].info.name, "max_tokens": 32}
        if generators[0].tokenizer.has_template:
            route = "/v1/chat/completions"
            example["messages"] = [{"role": "user", "content": "Hello!"}]
        else:
            route = "/v1/completions"
            example["prompt"] = "Once upon a time"
    lines.append(
        f"Try it:\n  curl {shlex.quote(url + route)} -d {shlex.quote(json.dumps(example))}"
    )
    print("\n".join(lines), flush=True)
