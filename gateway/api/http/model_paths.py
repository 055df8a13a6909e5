"""Paths that start with /models/NAME, for clients that cannot name a model in each body."""

from gateway.api.http.exchange import Exchange
from gateway.contract.errors import InvalidRequest, NotFound


def in_path(model: str) -> str:
    return model.replace("/", "--")


def model_in_path(exchange: Exchange, name: str, in_body: str | None) -> str:
    service, caller = exchange.service, exchange.caller
    service.check_open()
    served = [entry.card.name for entry in service.visible(caller)]
    matches = [each for each in served if in_path(each) == name]
    if len(matches) != 1:
        raise NotFound(
            f"'{name[:200]}' is not the name of one model here. In a path, the models are: "
            f"{', '.join(map(in_path, served)) or 'none'}.",
            param="model",
            code="model_not_found",
        )
    if in_body and service.find(caller, in_body).card.name != matches[0]:
        raise InvalidRequest(f"The path names {matches[0]}. Leave out 'model'.", param="model")
    return matches[0]
