"""Shared state in Redis. While it is away, what needs it gets a 503; nothing needs a restart."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from litestar.stores.redis import RedisStore
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from gateway.contract.errors import SettingsError, Unavailable
from gateway.service.rates import WINDOW_S

NAMESPACE = "inhouse:1"  # the number is the version of the keys' layout
TIMEOUT_S = 2
ADD = """
local total = redis.call('INCRBY', KEYS[1], ARGV[1])
if redis.call('PTTL', KEYS[1]) < 0 then redis.call('EXPIRE', KEYS[1], ARGV[2]) end
return {total, redis.call('PTTL', KEYS[1])}
"""


def connect(url: str) -> Redis:
    try:
        pool = BlockingConnectionPool.from_url(
            url,
            timeout=TIMEOUT_S,
            socket_timeout=TIMEOUT_S,
            socket_connect_timeout=TIMEOUT_S,
            retry=Retry(NoBackoff(), 1),  # for a connection from before a restart
        )
        pool.connection_class(**pool.connection_kwargs)  # opens nothing; shows a wrong option
    except (
        ValueError,
        TypeError,
    ) as error:  # the message leaves the URL out: it may hold a password
        raise SettingsError(
            "state_url must be a redis://, rediss:// or unix:// URL, with only options that "
            "redis-py knows."
        ) from error
    return Redis(connection_pool=pool)


@contextmanager
def _or_unavailable() -> Iterator[None]:
    try:
        yield
    except (RedisError, OSError) as error:
        raise Unavailable(
            f"This request needs the shared state, and Redis fails ({type(error).__name__}). "
            "Try again shortly; the operator should check state_url.",
            code="state_unavailable",
        ) from error


class RedisCounters:
    def __init__(self, redis: Redis) -> None:
        self._add = redis.register_script(ADD)

    async def add(self, name: str, amount: int) -> tuple[int, float]:
        with _or_unavailable():
            total, left_ms = await self._add([f"{NAMESPACE}:rate:{name}"], [amount, WINDOW_S])
        return total, left_ms / 1000


class RedisResponses(RedisStore):
    def __init__(self, redis: Redis) -> None:
        super().__init__(redis, namespace=f"{NAMESPACE}:responses")

    async def get(self, key: str, renew_for: int | timedelta | None = None) -> bytes | None:
        with _or_unavailable():
            return await super().get(key, renew_for)

    async def set(
        self, key: str, value: str | bytes, expires_in: int | timedelta | None = None
    ) -> None:
        with _or_unavailable():
            await super().set(key, value, expires_in)

    async def delete(self, key: str) -> None:
        with _or_unavailable():
            await super().delete(key)

    async def exists(self, key: str) -> bool:
        with _or_unavailable():
            return await super().exists(key)
