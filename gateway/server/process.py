"""The process's life: listen, load, announce, serve, drain."""

import asyncio
import logging
import socket
import ssl
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import uvicorn
from litestar import Litestar

from gateway.api.http import inner
from gateway.api.http.access import is_loopback
from gateway.api.http.connection import protocol
from gateway.server import collector
from gateway.server.app import create_app
from gateway.server.banner import banner
from gateway.server.outlet import STDOUT, Outlet, as_stderr
from gateway.server.signals import watch_signals
from gateway.service.service import LAST_WORDS_S, Service
from gateway.settings import Settings
from gateway.settings.errors import SettingsError
from gateway.storage.interface import Storage
from gateway.storage.memory import MemoryStorage
from gateway.work.background import Background
from gateway.work.foreman import Foreman

log = logging.getLogger(__name__)

KEEP_ALIVE_S = 650  # past the idle limits of proxies and client pools, so that they close first
NUM_HELPER_THREADS = 32  # for tokenizing and the like: one huge prompt must not hold up the rest
# A step through torch takes the GIL back a thousand times, and waits this long each time while a
# helper thread is busy in Python. At the usual 5 ms, one large request would stall every stream.
SWITCH_INTERVAL_S = 0.0002


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would close the port at once, and a drain needs it open."""
        yield


def serve(settings: Settings, read_again: Callable[[], Settings]) -> int:
    try:
        from uvloop import new_event_loop
    except ImportError:  # there is none for Windows
        from asyncio import new_event_loop  # type: ignore[assignment]

    _allow_many_connections()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    with (
        as_stderr() as outlet,
        _listen(settings) as listener,
        asyncio.Runner(loop_factory=new_event_loop) as runner,
    ):
        runner.run(_run(settings, read_again, listener, outlet))
    return 0


async def _run(
    settings: Settings, read_again: Callable[[], Settings], listener: socket.socket, outlet: Outlet
) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(NUM_HELPER_THREADS))
    service, background = Service(settings, _open_storage(settings)), Background()
    service.metrics.watch_log(lambda: outlet.num_dropped)
    host, port = listener.getsockname()[:2]
    if not (is_loopback(host) or service.keys or settings.allow_anonymous):
        raise SettingsError(
            f"Other machines can reach {settings.host}, and no API key is set. Set INHOUSE_API_KEY "
            "or --api-key-file, add keys with `inhouse key NAME`, or pass --allow-anonymous."
        )
    foreman = Foreman(service)
    app = create_app(service, background, foreman, is_loopback(host))
    server = _Server(_configure(settings, app))
    stop = watch_signals(service, read_again)
    serving = asyncio.create_task(server.serve([listener]))  # /health says "starting" meanwhile
    try:
        await service.start()
        collector.settle()
        foreman.start(partial(inner.post, app))
        if settings.log_format == "json":
            log.info(banner(service, host, port))
        else:
            outlet.write(banner(service, host, port) + "\n", STDOUT)
        await stop.wait()
        log.info("Stopping once the running requests are done. Ctrl-C again stops now.")
        await foreman.stop()  # its jobs go on at the next start
        await service.drain()
        await background.finish(LAST_WORDS_S)
    finally:
        server.should_exit = True
        await serving
        await foreman.stop()
        await service.close()


def _open_storage(settings: Settings) -> Storage:
    if settings.state_url is None:
        return MemoryStorage(settings.limits.max_stored_responses)
    from gateway.storage.redis import RedisStorage

    return RedisStorage(settings.state_url)


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 files is 500 streams from an upstream."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _listen(settings: Settings) -> socket.socket:
    """Before any model loads, so that a taken port is known at once."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise SettingsError(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror or error}. "
            "Stop what is using it, or choose another with --host and --port."
        ) from error
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # the kernel drops a peer that takes no more data
        timeout_ms = min(int(settings.limits.send_timeout * 1000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_ms)
    return listener


def _configure(settings: Settings, app: Litestar) -> uvicorn.Config:
    if settings.tls_key and not settings.tls_cert:
        raise SettingsError("tls_key is set, and tls_cert is not. Set both.")
    config = uvicorn.Config(
        app,
        http=protocol(settings.limits.body_timeout),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=5,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise SettingsError(
            f"Cannot use tls_cert {settings.tls_cert} with tls_key {settings.tls_key}: {error}. "
            "They must be readable PEM files that belong together."
        ) from error
    return config
