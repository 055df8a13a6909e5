"""A request as a record holds it, and the way back.

Its fields are parted into *settings*, which every record shows, and the *input*, which is hashed.
A field belongs to the input unless it is listed here, so a new one cannot leak a caller's text.
"""

from typing import Any, TypeAlias

import msgspec
from msgspec.structs import asdict, fields, replace

from adapters.sampling.options import SamplingOptions
from gateway.audit.record import AuditedTask, AuditRecord, Provenance
from gateway.contract.ranking import RerankRequest
from gateway.contract.requests import Chat, EmbeddingRequest, Request
from gateway.contract.speech import SpeechRequest

AnyRequest: TypeAlias = Request | EmbeddingRequest | RerankRequest | SpeechRequest

REQUEST_OF: dict[AuditedTask, type[AnyRequest]] = {
    "generate": Request,
    "embed": EmbeddingRequest,
    "rerank": RerankRequest,
    "transcribe": SpeechRequest,
}
FIELDS_OF = {kind: fields(kind) for kind in REQUEST_OF.values()}
SETTINGS = {
    *("n", "max_tokens", "max_tokens_may_shrink", "top_logprobs", "ignore_eos", "must_name_stop"),
    *("dimensions", "max_tokens_per_doc", "max_chunks_per_doc", "translates", "temperature"),
}
# The record has these in fields of its own, or they cannot change an output.
APART = {"model", "sampling", "seed", "drawn_seed", "tenant", "can_wait", "cache_salt"}


def task_of(request: AnyRequest) -> AuditedTask:
    return next(task for task, kind in REQUEST_OF.items() if isinstance(request, kind))


def encode_input(request: AnyRequest) -> bytes:
    """The same for the same question, whoever asks it and when."""
    if isinstance(request, Request) and isinstance(request.input, Chat):
        request = replace(request, input=replace(request.input, now=None))
    given = {}
    for field in FIELDS_OF[type(request)]:
        value = getattr(request, field.name)
        is_unset = not field.required and value in (None, (), [], {})
        if not (is_unset or field.name in SETTINGS or field.name in APART):
            given[field.name] = value
    return msgspec.json.encode(given)


def settings_of(request: AnyRequest, served_by: Provenance | None) -> dict[str, Any]:
    """With the model's sampling in place of what the request left unset."""
    settings = {name: value for name, value in asdict(request).items() if name in SETTINGS}
    if isinstance(request, Request):
        asked = {key: value for key, value in asdict(request.sampling).items() if value is not None}
        settings["sampling"] = (served_by.sampling if served_by else {}) | asked
    return settings


def request_of(record: AuditRecord) -> AnyRequest:
    """From a record that has its input. Raises msgspec.DecodeError if that is not a request."""
    given = msgspec.json.decode(record.input, type=dict[str, Any])
    given |= {name: value for name, value in record.settings.items() if name in SETTINGS}
    request = msgspec.convert(
        given | {"model": record.model}, REQUEST_OF[record.task], str_keys=True
    )
    if not isinstance(request, Request):
        return request
    # Not converted, since a model's own defaults may lie outside the range that a request has.
    request = replace(request, sampling=SamplingOptions(**record.settings["sampling"]))
    if isinstance(request.input, Chat):
        request = replace(request, input=replace(request.input, now=record.time))
    if record.seed_was_drawn:
        return replace(request, drawn_seed=record.seed or 0)
    return replace(request, seed=record.seed)
