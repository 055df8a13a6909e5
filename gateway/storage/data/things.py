"""Each kind of thing that the data folder keeps. Their fields are its format."""

import time
from typing import ClassVar, Literal, TypeAlias

from msgspec import Raw, Struct, field

from gateway.contract.ids import new_id

Attributes: TypeAlias = dict[str, str | int | float | bool]

DAY_S = 86_400


def now() -> int:
    return int(time.time())


class Thing(Struct, kw_only=True, tag_field="kind"):
    """These fields mean something to the storage. A kind's own fields do not."""

    noun: ClassVar[str]

    id: str
    created_at: int = field(default_factory=now)
    parent: str = ""  # it is listed under the thing of this id, and deleted with it
    source: str = ""  # it was made from the thing of this id, and is deleted with that too
    status: str = ""  # lists and counts can go by this
    group: str = ""  # and by this
    blob: str | None = None  # a file, which lasts while any thing names it
    blob_bytes: int = 0
    expires_at: int | None = None  # it is deleted then
    empties_at: int | None = None  # its children are
    is_job: bool = False  # a server has work to do on it

    @property
    def is_emptied(self) -> bool:
        return self.empties_at is not None and self.empties_at <= now()


class KeptFile(Thing, tag="file", kw_only=True):
    """Its `group` is its purpose."""

    noun = "file"
    filename: str

    @classmethod
    def new(cls, filename: str, purpose: str, lasts_s: int | None) -> "KeptFile":
        file = cls(id=new_id("file-"), filename=filename, group=purpose)
        file.expires_at = lasts_s and file.created_at + lasts_s
        return file


class KeptUpload(Thing, tag="upload", kw_only=True):
    """Once it is completed, its `source` is its file."""

    noun = "upload"
    filename: str
    purpose: str
    num_bytes: int  # that its parts must come to
    file_lasts_s: int | None


class KeptPart(Thing, tag="upload_part", kw_only=True):
    noun = "part"


class LineFault(Struct):
    code: str
    message: str
    param: str | None = None
    line: int | None = None


class BatchTally(Struct):
    total: int = 0
    completed: int = 0
    failed: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0


class KeptBatch(Thing, tag="batch", kw_only=True):
    noun = "batch"
    endpoint: str
    input_file_id: str
    deadline: int
    output_lasts_s: int
    metadata: dict[str, str] | None
    model: str | None = None  # known once its lines are checked
    reached: dict[str, int] = {}  # when it got each status
    faults: list[LineFault] = []
    tally: BatchTally = field(default_factory=BatchTally)
    output_file_id: str | None = None
    error_file_id: str | None = None

    def reach(self, status: str) -> None:
        self.status, self.reached[status] = status, now()


class KeptBatchFile(Thing, tag="batch_file", kw_only=True):
    """What a batch holds until it ends. Only the first `blob_bytes` of its results count."""

    noun = "file of a batch"
    INPUT: ClassVar[str] = "input"
    RESULTS: ClassVar[str] = "results"


class EmbedderMark(Struct):
    """A name may come to mean other weights, so the vectors of two known texts go with it."""

    name: str
    query_probe: bytes
    passage_probe: bytes


class KeptStore(Thing, tag="vector_store", kw_only=True):
    noun = "vector store"
    name: str
    description: str | None
    metadata: dict[str, str] | None
    embedder: EmbedderMark
    last_active_at: int = field(default_factory=now)
    idle_days: int | None = None  # after which it expires
    pack: int = 0  # the number that the next indexed file gets
    pack_chunks: int = 0  # of the files that got that number so far

    def touch(self) -> None:
        self.last_active_at = now()
        self.empties_at = self.idle_days and self.last_active_at + self.idle_days * DAY_S


class Chunking(Struct, frozen=True):
    max_chunk_size_tokens: int
    chunk_overlap_tokens: int


class IndexingFault(Struct):
    code: Literal["server_error", "unsupported_file", "invalid_file"]
    message: str


class KeptStoreFile(Thing, tag="vector_store_file", kw_only=True):
    """Its id is its file's, and its blob is its index."""

    noun = "file of this vector store"
    filename: str
    attributes: Attributes
    chunking: Chunking
    fault: IndexingFault | None = None
    pack: int = 0  # files of one number are searched as one


class KeptFileBatch(Thing, tag="file_batch", kw_only=True):
    noun = "file batch"
    file_ids: list[str]  # a later batch may name some of them too


class KeptConversation(Thing, tag="conversation", kw_only=True):
    noun = "conversation"
    metadata: dict[str, str]


class KeptItem(Thing, tag="item", kw_only=True):
    noun = "item of this conversation"
    item: Raw


class KeptValue(Thing, tag="value", kw_only=True):
    """Of `storage.disk`."""

    noun = "value"
    value: bytes


def tag_of(kind: type[Thing]) -> str:
    return str(kind.__struct_config__.tag)
