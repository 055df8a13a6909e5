"""What a safetensors file says that it holds, read without touching a weight."""

from pathlib import Path

import msgspec

MAX_HEADER = 100_000_000  # the safetensors format's own limit


class TensorEntry(msgspec.Struct):
    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


def read_tensors(path: Path) -> tuple[int, dict[str, TensorEntry]]:
    """Where a safetensors file's data starts, and what its header lists."""
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        if not 0 < header_size <= min(path.stat().st_size - 8, MAX_HEADER):
            raise ValueError("it has no whole safetensors header")
        header = msgspec.json.decode(file.read(header_size), type=dict[str, msgspec.Raw])
    header.pop("__metadata__", None)
    entries = {name: msgspec.json.decode(raw, type=TensorEntry) for name, raw in header.items()}
    return 8 + header_size, entries
