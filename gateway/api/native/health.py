"""GET /health and /metrics"""

import psutil
from litestar import Response, get
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from gateway.api.http.exchange import Call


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


@get("/health")
async def health(request: Call) -> Health:
    service = request.service
    service.check_open()
    if service.keys and not request.caller.key.name:
        return Health(service.status)
    figures = service.figures()
    names = ("model_memory_bytes", "batch_size", "waiting_sequences", "kv_blocks", "kv_blocks_used")
    models = [
        ModelHealth(
            entry.settings.name,
            entry.state,
            entry.current.info.runner,
            *(int(figures[entry.settings.name].get(name, 0)) for name in names),
        )
        for entry in service.visible(request.caller)
    ]
    return Health(
        service.status, psutil.Process().memory_info().rss, models, service.available_encodings
    )


@get("/metrics")
async def metrics(request: Call) -> Response[bytes]:
    text = generate_latest(request.service.metrics.registry)
    return Response(text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
