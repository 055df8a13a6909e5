"""Storage in Redis, which replicas share. When it comes back from an outage, all goes on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from gateway.contract.errors import Unavailable
from gateway.settings.errors import SettingsError

NAMESPACE = "inhouse:1:"  # the number is the version of the keys' layout
TIMEOUT_S = 2
ADD = """
local total = redis.call('INCRBY', KEYS[1], ARGV[1])
if redis.call('PTTL', KEYS[1]) < 0 then redis.call('EXPIRE', KEYS[1], ARGV[2]) end
return {total, redis.call('PTTL', KEYS[1])}
"""


def _client(url: str) -> Redis:
    try:
        pool = BlockingConnectionPool.from_url(
            url,
            timeout=TIMEOUT_S,
            socket_timeout=TIMEOUT_S,
            socket_connect_timeout=TIMEOUT_S,
            retry=Retry(NoBackoff(), 1),  # for a connection from before a restart
        )
        pool.connection_class(**pool.connection_kwargs)  # opens nothing; shows a wrong option
    except (ValueError, TypeError) as error:
        # The message leaves the URL out: it may hold a password.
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


class RedisStorage:
    def __init__(self, url: str) -> None:
        """Connects to nothing yet, so a server starts while Redis is away."""
        self._redis = _client(url)
        self._add = self._redis.register_script(ADD)

    async def set(self, key: str, value: bytes, max_age_s: int) -> None:
        with _or_unavailable():
            await self._redis.set(NAMESPACE + key, value, ex=max_age_s)

    async def get(self, key: str, renew_s: int | None = None) -> bytes | None:
        with _or_unavailable():
            if renew_s:
                await self._redis.expire(NAMESPACE + key, renew_s)
            return cast(bytes | None, await self._redis.get(NAMESPACE + key))

    async def exists(self, key: str) -> bool:
        with _or_unavailable():
            return bool(await self._redis.exists(NAMESPACE + key))

    async def delete(self, key: str) -> None:
        with _or_unavailable():
            await self._redis.delete(NAMESPACE + key)

    async def add(self, key: str, amount: int, period_s: int) -> tuple[int, float]:
        with _or_unavailable():
            total, left_ms = await self._add([NAMESPACE + key], [amount, period_s])
        return total, left_ms / 1000
