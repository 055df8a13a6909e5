"""Picks one of a model's upstream servers, and the next if that one fails."""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import aiohttp
import msgspec

from gateway.contract.errors import BadGateway, GatewayError, Unavailable
from gateway.settings import ModelSettings
from gateway.settings.schema import EngineName
from gateway.upstream.identity import identify, root_of
from gateway.upstream.incoming import CALLERS_MISTAKES, refusal

log = logging.getLogger(__name__)
T = TypeVar("T")

REST_S = 5  # a replica that failed is tried last for this long
CONNECT_S = PROBE_S = 5
MAX_PAGE_BYTES = 1_000_000  # of an error, or of a list of models
KNOWN_S = 60  # a replica is asked again which engine it is after this long
BUSY = (429, 502, 503, 504)
KEEP_ALIVE_S = 4  # the engines close an idle connection after 5


@dataclass(eq=False)
class Replica:
    url: str
    num_active: int = 0
    last_asked: float = 0
    rests_until: float = 0
    engine: EngineName | None = None
    known_until: float = 0


class Replicas:
    def __init__(self, model: ModelSettings) -> None:
        self._model = model
        self._replicas = [Replica(url.rstrip("/")) for url in model.upstream]
        key = model.upstream_key
        self._authorization = {"Authorization": f"Bearer {key}"} if key else {}
        self._open: set[aiohttp.ClientResponse] = set()

    async def first_served(
        self, prefix: str | None, attempt: Callable[[EngineName], Awaitable[T]]
    ) -> T:
        """Tries each engine among the replicas in turn. As a rule they are all of one."""
        failures: dict[EngineName, GatewayError] = {}
        async for engine in self._engines(prefix):
            if engine not in failures:
                try:
                    return await attempt(engine)
                except GatewayError as error:
                    is_declined = error.code == "unsupported_parameter"  # another may honour it
                    if not (is_declined or isinstance(error, Unavailable | BadGateway)):
                        raise
                    failures[engine] = error
        raise self._most_hopeful(list(failures.values()))

    @asynccontextmanager
    async def post(
        self, engine: EngineName, path: str, body: object, prefix: str | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A reply with status 200. Leaving early closes its connection, which stops the engine.

        Only replicas of that engine are tried, since the body was written for it.
        """
        data, failures = msgspec.json.encode(body), []
        for replica in self._rank(prefix):
            if replica.engine != engine and await self._engine_of(replica) != engine:
                continue
            replica.num_active += 1
            replica.last_asked = time.monotonic()
            try:
                outcome = await self._send(replica, _address(replica, engine, path), data)
                if isinstance(outcome, GatewayError):
                    failures.append(outcome)
                    continue
                self._open.add(outcome)
                try:
                    async with outcome:
                        yield outcome
                except (aiohttp.ClientError, TimeoutError) as error:
                    self._pass_over(replica, type(error).__name__)
                    raise BadGateway(
                        f"The upstream server of {self._model.name} broke off its reply. "
                        "Send the request again.",
                        code="upstream_broke_off",
                    ) from error
                finally:
                    self._open.remove(outcome)
                return
            finally:
                replica.num_active -= 1
        raise self._most_hopeful(failures)

    @property
    def num_active(self) -> int:
        return sum(replica.num_active for replica in self._replicas)

    def abort(self, error: GatewayError) -> None:
        for response in self._open:
            response.content.set_exception(error)

    async def close(self) -> None:
        await self._session.close()

    def _rank(self, prefix: str | None) -> list[Replica]:
        """Each prefix has its own order of the replicas, so it finds its cache again.

        With no prefix, the least busy comes first.
        """
        now = time.monotonic()
        if prefix is None:
            return sorted(
                self._replicas, key=lambda r: (r.rests_until > now, r.num_active, r.last_asked)
            )
        least = min((r.num_active for r in self._replicas if r.rests_until <= now), default=0)

        def order(replica: Replica) -> tuple[bool, bool, bytes]:
            is_much_busier = replica.num_active >= 1.5 * least + 4
            affinity = hashlib.blake2b(f"{replica.url} {prefix}".encode(), digest_size=8).digest()
            return replica.rests_until > now, is_much_busier, affinity

        return sorted(self._replicas, key=order)

    async def _engines(self, prefix: str | None) -> AsyncIterator[EngineName]:
        """Of each replica in turn. One that fails as it is asked comes after the others."""
        last_resorts = []
        for replica in self._rank(prefix):
            rested_until = replica.rests_until
            if engine := await self._engine_of(replica):
                if replica.rests_until > rested_until:
                    last_resorts.append(engine)
                else:
                    yield engine
        for engine in last_resorts:
            yield engine

    async def _engine_of(self, replica: Replica) -> EngineName | None:
        """None if it does not answer."""
        if self._model.upstream_engine != "auto":
            return self._model.upstream_engine
        if replica.engine and time.monotonic() < replica.known_until:
            return replica.engine
        statuses = []

        async def get(url: str) -> bytes:
            # The pages beside the configured path may be another service's.
            headers = self._authorization if url.startswith(f"{replica.url}/") else None
            async with self._session.get(url, headers=headers, allow_redirects=False) as response:
                statuses.append(response.status)
                return await _page(response) if response.status == 200 else b""

        replica.known_until = time.monotonic() + KNOWN_S  # other requests need not wait meanwhile
        try:
            async with asyncio.timeout(PROBE_S):
                engine = await identify(replica.url, get)
            is_sure = engine != "other" or not any(map(_is_passing, statuses))
        except aiohttp.ClientConnectorError as error:
            self._pass_over(replica, type(error).__name__)
            return None
        except (aiohttp.ClientError, TimeoutError) as error:
            self._pass_over(replica, type(error).__name__)
            is_sure = False
        if not is_sure:  # it may be loading or busy, and say more later
            replica.known_until = time.monotonic() + REST_S
            engine = replica.engine or "other"
        if engine != replica.engine:
            log.info("%s: %s is taken for engine %r.", self._model.name, replica.url, engine)
        replica.engine = engine
        return engine

    def _most_hopeful(self, failures: list[GatewayError]) -> GatewayError:
        passing = [error for error in failures if isinstance(error, Unavailable)]
        return (passing or failures or [self._no_answer()])[0]

    def _no_answer(self) -> Unavailable:
        message = f"No upstream server of {self._model.name} answers."
        return Unavailable(message, code="upstream_unavailable")

    async def _send(
        self, replica: Replica, url: str, data: bytes
    ) -> aiohttp.ClientResponse | GatewayError:
        """Returns an error after which another replica is worth a try, and raises any other."""
        name = self._model.name
        try:
            response = await self._session.post(
                url, data=data, headers=self._authorization, allow_redirects=False
            )
            if response.status == 200:
                replica.rests_until = 0
                return response
            async with response:
                text = await _page(response)
        except (aiohttp.ClientError, TimeoutError) as error:
            self._pass_over(replica, type(error).__name__)
            return self._no_answer()
        # llama.cpp calls an input that is past its batch size a 500, though the replica is well.
        is_too_long = response.status == 500 and b"is too large to process" in text
        if response.status in CALLERS_MISTAKES or is_too_long:
            raise refusal(text)
        self._pass_over(replica, f"status {response.status}")
        problem = f"The upstream server of {name} answered {response.status}"
        if response.status in BUSY:
            return Unavailable(f"{problem}. Try again shortly.", code="upstream_unavailable")
        if response.status >= 500:
            return BadGateway(f"{problem}: {refusal(text).message}", code="upstream_failed")
        # Its own words are left out: they may quote the upstream's key.
        cure = "The operator should check upstream, upstream_model and upstream_key."
        if not url.startswith(replica.url):
            cure += " Ollama is asked under /api; with upstream_engine = 'other', under /v1."
        return BadGateway(f"{problem}. {cure}", code="upstream_failed")

    def _pass_over(self, replica: Replica, reason: str) -> None:
        if replica.rests_until <= time.monotonic():
            log.warning("%s: %s failed (%s).", self._model.name, replica.url, reason)
        replica.rests_until = time.monotonic() + REST_S
        replica.known_until = 0  # it may come back as another engine

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """It reads no proxy from the environment, and keeps no cookies."""
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_S),
            timeout=aiohttp.ClientTimeout(
                connect=CONNECT_S, sock_read=self._model.upstream_timeout
            ),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
        )


def _is_passing(status: int) -> bool:
    return status in (500, *BUSY)


def _address(replica: Replica, engine: EngineName, path: str) -> str:
    """Ollama's own API is beside its /v1, not under it."""
    return (root_of(replica.url) if engine == "ollama" else replica.url) + path


async def _page(response: aiohttp.ClientResponse) -> bytes:
    text = b""
    while len(text) < MAX_PAGE_BYTES and (piece := await response.content.readany()):
        text += piece
    return text
