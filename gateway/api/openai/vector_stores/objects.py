"""Vector stores, their files and their file batches, as replies have them."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from gateway.storage.data.shelf import Census, Shelf
from gateway.storage.data.things import (
    Attributes,
    Chunking,
    IndexingFault,
    KeptFileBatch,
    KeptStore,
    KeptStoreFile,
)

STORE = "/v1/vector_stores/{vector_store_id:str}"


class IdleLifetime(Struct):
    days: Annotated[int, Meta(ge=1, le=365)]
    anchor: Literal["last_active_at"] = "last_active_at"


class FileCounts(Struct):
    in_progress: int = 0
    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    total: int = 0

    @classmethod
    def of(cls, census: Census) -> "FileCounts":
        return cls(**census.by_status, total=census.by_status.total())


class StoreObject(Struct, kw_only=True):
    id: str
    object: str = "vector_store"
    created_at: int
    name: str
    description: str | None
    status: str
    usage_bytes: int
    file_counts: FileCounts
    last_active_at: int
    expires_after: IdleLifetime | UnsetType = UNSET
    expires_at: int | None
    metadata: dict[str, str]
    embedding_model: str

    @classmethod
    def of(cls, shelf: Shelf, store: KeptStore) -> "StoreObject":
        census = shelf.census(KeptStoreFile, store.id)
        status = "in_progress" if census.by_status["in_progress"] else "completed"
        return cls(
            id=store.id,
            created_at=store.created_at,
            name=store.name,
            description=store.description,
            status="expired" if store.is_emptied else status,
            usage_bytes=census.num_bytes,
            file_counts=FileCounts.of(census),
            last_active_at=store.last_active_at,
            expires_after=IdleLifetime(store.idle_days) if store.idle_days else UNSET,
            expires_at=store.empties_at,
            metadata=store.metadata or {},
            embedding_model=store.embedder.name,
        )


class ChunkingInForce(Struct):
    static: Chunking
    type: str = "static"


class StoreFileObject(Struct, kw_only=True):
    id: str
    object: str = "vector_store.file"
    created_at: int
    vector_store_id: str
    status: str
    last_error: IndexingFault | None
    usage_bytes: int
    chunking_strategy: ChunkingInForce
    attributes: Attributes

    @classmethod
    def of(cls, file: KeptStoreFile) -> "StoreFileObject":
        return cls(
            id=file.id,
            created_at=file.created_at,
            vector_store_id=file.parent,
            status=file.status,
            last_error=file.fault,
            usage_bytes=file.blob_bytes,
            chunking_strategy=ChunkingInForce(file.chunking),
            attributes=file.attributes,
        )


class FileBatchObject(Struct):
    id: str
    created_at: int
    vector_store_id: str
    status: str
    file_counts: FileCounts
    object: str = "vector_store.files_batch"

    @classmethod
    def of(cls, shelf: Shelf, batch: KeptFileBatch) -> "FileBatchObject":
        counts = FileCounts.of(shelf.census(KeptStoreFile, batch.parent, ids=batch.file_ids))
        ending = "failed" if counts.failed == counts.total > 0 else "completed"
        status = batch.status or ("in_progress" if counts.in_progress else ending)
        return cls(batch.id, batch.created_at, batch.parent, status, counts)
