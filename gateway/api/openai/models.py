"""GET /v1/models"""

from msgspec import Struct

from gateway.api.http.exchange import Exchange
from gateway.api.http.routing import route
from gateway.contract.tasks import Task
from gateway.generation.prompt.prompter import Prompter
from gateway.models.card import Card
from gateway.models.registry import Entry
from gateway.service.service import NOUN_OF, Service


class Model(Struct, kw_only=True):
    id: str
    object: str = "model"
    created: int
    owned_by: str = "inhouse"
    max_model_len: int | None
    runner: str
    kind: str
    tasks: list[Task] = []  # an upstream is taken to have all that can be passed on
    aliases: list[str]
    takes_suffix: bool | None  # None where only an upstream server knows
    takes_images: bool | None = None  # the same


class ModelList(Struct, kw_only=True):
    object: str = "list"
    data: list[Model]


@route("GET", "/v1/models", "List the models", reply=ModelList)
async def list_models(exchange: Exchange) -> ModelList:
    service = exchange.service
    service.check_open()
    return ModelList(data=[_describe(service, entry) for entry in service.visible(exchange.caller)])


@route("GET", "/v1/models/{name:path}", "Describe a model", reply=Model)
async def get_model(exchange: Exchange, name: str) -> Model:
    service = exchange.service
    return _describe(service, service.find(exchange.caller, name.removeprefix("/")))


def _describe(service: Service, entry: Entry) -> Model:
    card = entry.card
    tasks = [task for task in NOUN_OF if task in card.tasks]  # the chief one first
    return Model(
        id=card.name,
        created=service.started_at,
        max_model_len=card.window,
        runner=entry.runner,
        kind="any" if card.settings.upstream else NOUN_OF[tasks[0]],
        tasks=tasks,
        aliases=card.settings.aliases + card.settings.tiktoken_aliases,
        takes_suffix=_takes_suffix(card),
        takes_images=card.takes_images,
    )


def _takes_suffix(card: Card) -> bool | None:
    if card.settings.upstream:
        return None
    return isinstance(card.counter, Prompter) and card.counter.infill is not None
