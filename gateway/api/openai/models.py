"""GET /v1/models"""

from litestar import get
from msgspec import Struct

from gateway.api.http.exchange import Call
from gateway.contract.tasks import Backend
from gateway.models.registry import Entry
from gateway.service.service import Service


class Model(Struct, kw_only=True):
    id: str
    object: str = "model"
    created: int
    owned_by: str = "inhouse"
    max_model_len: int | None
    runner: str
    kind: str
    aliases: list[str]


class ModelList(Struct, kw_only=True):
    object: str = "list"
    data: list[Model]


@get("/v1/models")
async def list_models(request: Call) -> ModelList:
    service = request.service
    service.check_open()
    return ModelList(data=[_describe(service, entry) for entry in service.visible(request.caller)])


@get("/v1/models/{name:path}")
async def get_model(request: Call, name: str) -> Model:
    service = request.service
    return _describe(service, service.find(request.caller, name.removeprefix("/")))


def _describe(service: Service, entry: Entry[Backend]) -> Model:
    info = entry.current.info
    return Model(
        id=info.name,
        created=service.started_at,
        max_model_len=info.window,
        runner=info.runner,
        kind=info.kind,
        aliases=entry.settings.aliases,
    )
