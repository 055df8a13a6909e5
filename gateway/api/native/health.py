"""GET /health and /metrics"""

import psutil
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from gateway.api.http.exchange import Exchange
from gateway.api.http.routing import route


class ModelHealth(Struct):
    name: str
    state: str  # loaded, loading, unloaded or failed
    runner: str
    memory_bytes: int  # its weights, and its KV pool when full
    running: int
    waiting: int
    kv_blocks: int
    kv_blocks_used: int


class Health(Struct, omit_defaults=True):
    status: str
    resident_bytes: int | None = None
    models: list[ModelHealth] | None = None
    encodings: list[str] | None = None
    started_at: int | None = None  # it tells a watcher of a restart


class HealthQuery(Struct):
    quiet: str | None = None  # with any value, the request gets no line in the log


@route("GET", "/health", "Say whether the server takes requests", reply=Health, query=HealthQuery)
async def health(exchange: Exchange) -> Health:
    service = exchange.service
    exchange.caller.is_logged = "quiet" not in exchange.query_params
    service.check_open()
    if service.keys and not exchange.caller.key.name:
        return Health(service.status)
    figures = service.figures()
    names = ("model_memory_bytes", "batch_size", "waiting_sequences", "kv_blocks", "kv_blocks_used")
    models = [
        ModelHealth(
            entry.card.name,
            entry.state,
            entry.runner,
            *(int(figures[entry.card.name].get(name, 0)) for name in names),
        )
        for entry in service.visible(exchange.caller)
    ]
    memory = psutil.Process().memory_info().rss
    return Health(service.status, memory, models, service.available_encodings, service.started_at)


@route("GET", "/metrics", "Report metrics to Prometheus", other_types=("text/plain",))
async def metrics(exchange: Exchange) -> ASGIApp:
    text = generate_latest(exchange.service.metrics.registry)
    return ASGIResponse(body=text, headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})
