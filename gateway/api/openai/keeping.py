"""What the routes of stored things share: lists, deletions, metadata and lifetimes."""

from collections.abc import Sequence
from typing import Annotated, Generic, Literal, Protocol, TypeAlias, TypeVar

from msgspec import Meta, Struct

from gateway.storage.data.shelf import Stretch
from gateway.storage.data.things import DAY_S

MetadataKey: TypeAlias = Annotated[str, Meta(max_length=64)]
MetadataText: TypeAlias = Annotated[str, Meta(max_length=512)]
Metadata: TypeAlias = Annotated[dict[MetadataKey, MetadataText], Meta(max_length=16)]
Name: TypeAlias = Annotated[str, Meta(max_length=4096)]

BATCH_FILES_LAST_S = 30 * DAY_S


class HasId(Protocol):
    id: str


T = TypeVar("T", bound=HasId)


class Paging(Struct):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None
    before: str | None = None

    @property
    def stretch(self) -> Stretch:
        return Stretch(self.limit, self.order, self.after, self.before)


class Page(Struct, Generic[T]):
    data: Sequence[T]
    first_id: str
    last_id: str
    has_more: bool
    object: str = "list"


def page_of(data: Sequence[T], has_more: bool) -> Page[T]:
    return Page(data, data[0].id if data else "", data[-1].id if data else "", has_more)


class Deleted(Struct):
    id: str
    object: str
    deleted: bool = True


class Lifetime(Struct):
    seconds: Annotated[int, Meta(ge=3600, le=30 * DAY_S)]
    anchor: Literal["created_at"] = "created_at"
