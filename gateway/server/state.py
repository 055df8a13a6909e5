"""Where rate counts and stored responses live: in this process, or in Redis for all replicas."""

from dataclasses import dataclass

from litestar.stores.base import Store

from gateway.service.rates import Counters, LocalCounters
from gateway.settings import Settings
from gateway.storage.memory import BoundedStore


@dataclass(frozen=True)
class State:
    counters: Counters
    responses: Store


def open_state(settings: Settings) -> State:
    """Connects to nothing yet, so a server starts while Redis is away."""
    if settings.state_url is None:
        return State(LocalCounters(), BoundedStore(settings.limits.max_stored_responses))

    from gateway.storage.redis import RedisCounters, RedisResponses, connect

    redis = connect(settings.state_url)
    return State(RedisCounters(redis), RedisResponses(redis))
