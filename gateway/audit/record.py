"""What the audit log says of one request to a model."""

from datetime import datetime
from typing import Any, Literal, TypeAlias

from msgspec import Raw, Struct

RECORD_VERSION = 1
NOT_KEPT = Raw(b"null")

AuditedTask: TypeAlias = Literal["generate", "embed", "rerank", "transcribe"]
RequestOutcome: TypeAlias = Literal["done", "cancelled", "refused", "failed"]


class Origin(Struct, frozen=True, kw_only=True):
    """The files of a model, or of a LoRA adapter's base."""

    name: str  # in the store
    version: str  # the id that it has in the store, or would get there
    revision: str | None
    files_sha256: str  # of its files' paths and hashes: equal wherever the same files lie
    folder: str


class Provenance(Struct, frozen=True, kw_only=True):
    """All that shapes a loaded model's answers."""

    origin: Origin | None  # None for an upstream's model
    base: Origin | None
    fingerprint: str
    fingerprint_parts: dict[str, str]
    settings: dict[str, Any]  # by their names in a [[models]] entry
    sampling: dict[str, Any]  # for what a request leaves unset


class AuditRecord(Struct, kw_only=True):
    """The fields that have a default are filled in when the request ends."""

    version: int
    time: datetime  # when it began, which is also the time that its template saw
    request_id: str
    route: str | None
    job: str | None
    key: str
    task: AuditedTask
    model: str
    served_by: Provenance | None = None  # it stays None if the model was never loaded
    settings: dict[str, Any] = {}
    seed: int | None
    seed_was_drawn: bool
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    outcome: RequestOutcome = "cancelled"
    error: str | None = None
    hash_key: str  # tells which key made the next two
    input_hash: str
    output_hash: str = ""
    input: Raw = NOT_KEPT  # JSON; these two are kept only with `audit_content`
    output: Raw = NOT_KEPT

    @property
    def has_content(self) -> bool:
        return self.input != NOT_KEPT
