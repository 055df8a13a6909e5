"""Puts files into a vector store as `in_progress`, for `work.stores.indexing` to take up."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from gateway.api.http.files import FileId
from gateway.api.openai.keeping import MetadataKey, MetadataText
from gateway.storage.data.shelf import Shelf
from gateway.storage.data.things import Chunking, KeptFile, KeptStore, KeptStoreFile
from gateway.work.stores.embedder import StoreEmbedder

SentAttributes: TypeAlias = Annotated[
    dict[MetadataKey, MetadataText | int | float | bool], Meta(max_length=16)
]


class ChunkSizes(Struct):
    max_chunk_size_tokens: Annotated[int, Meta(ge=100, le=4096)]
    chunk_overlap_tokens: Annotated[int, Meta(ge=0)]

    def __post_init__(self) -> None:
        if 2 * self.chunk_overlap_tokens > self.max_chunk_size_tokens:
            raise ValueError("the overlap may be half of max_chunk_size_tokens at the most")


class ChunkingStrategy(Struct):
    type: Literal["auto", "static"]
    static: ChunkSizes | None = None

    def __post_init__(self) -> None:
        if (self.type == "static") != (self.static is not None):
            raise ValueError("the type 'static' has its sizes in 'static', and 'auto' has none")


class FileToAdd(Struct):
    file_id: FileId
    chunking_strategy: ChunkingStrategy | None = None
    attributes: SentAttributes | None = None

    @property
    def chunking(self) -> Chunking | None:
        sizes = self.chunking_strategy.static if self.chunking_strategy else None
        return Chunking(sizes.max_chunk_size_tokens, sizes.chunk_overlap_tokens) if sizes else None


def attach(
    shelf: Shelf,
    store: KeptStore,
    embedder: StoreEmbedder,
    wanted: Sequence[FileToAdd],
    param: str,
) -> list[KeptStoreFile]:
    """A file that is there already keeps its index, unless it is to be cut in another way."""
    fitted, attached = cache(embedder.fitted), []
    for each in wanted:
        file, chunking = shelf.get(KeptFile, each.file_id, param=param), fitted(each.chunking)
        kept = shelf.find(KeptStoreFile, file.id, store.id)
        attributes = kept.attributes if kept and each.attributes is None else each.attributes or {}
        if kept and kept.chunking == chunking and kept.status in ("in_progress", "completed"):
            kept.attributes = attributes
            shelf.save(kept)
        else:
            if kept:
                shelf.remove(kept)
            kept = KeptStoreFile(
                id=file.id,
                parent=store.id,
                source=file.id,
                status="in_progress",
                filename=file.filename,
                attributes=attributes,
                chunking=chunking,
            )
            shelf.add(kept)
            store.is_job = True
        attached.append(kept)
    store.touch()
    shelf.save(store)
    return attached
