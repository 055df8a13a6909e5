"""CSV and JSON as lines in which each value has its name, so that any chunk makes sense alone.

part;torque               part: XK-4471; torque: 45 Nm
XK-4471;45 Nm

{"pump": {"rpm": 1450}}   pump.rpm: 1450
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, zip_longest
from typing import Any

from adapters.errors import MediaError

DELIMITERS = "\t;|,"  # of equals, the one that is rarer within a value
SAMPLE_CHARS, SAMPLE_ROWS = 100_000, 50
PREAMBLE = re.compile(r"(sep=.\n)?([ \t;|,]*\n)*")  # Excel's hint, and empty rows


def from_csv(text: str) -> Iterator[str]:
    """The first row has the names. If that is one cell, such as a title, the text stands."""
    csv.field_size_limit(len(text) + 1)
    text = PREAMBLE.sub("", text, count=1)
    rows = _rows_of(text, max(DELIMITERS, key=partial(_fitness, text[:SAMPLE_CHARS])))
    names = [name.strip() for name in next(rows, [])]
    if len(names) < 2:
        yield text
        return
    yield "; ".join(names) + "\n"
    for row in rows:
        cells = [(name, cell.strip()) for name, cell in zip_longest(names, row, fillvalue="")]
        if named := [f"{name}: {cell}" if name else cell for name, cell in cells if cell]:
            yield "; ".join(named) + "\n"


def _rows_of(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=None), delimiter=delimiter)


def _fitness(sample: str, delimiter: str) -> tuple[int, int]:
    """How many rows it splits, and the fewest cells that it makes of one of them."""
    rows = islice(_rows_of(sample, delimiter), SAMPLE_ROWS)
    widths = [len(row) for row in rows if len(row) > 1]
    return len(widths), min(widths, default=0)


def from_json(text: str, first_line: int = 1) -> Iterator[str]:
    """Numbers stay as they are written, and a key that comes twice keeps both values."""
    try:
        value = json.loads(text, object_pairs_hook=tuple, parse_float=str, parse_int=str)
        for line in _lines_of(value, ""):
            yield line.encode("utf-8", "replace").decode()  # half a surrogate pair
    except json.JSONDecodeError as error:
        raise MediaError(
            f"is not valid JSON, at line {first_line + error.lineno - 1}: {error.msg}. Mend it, or "
            "give it a name that ends in .txt"
        ) from None
    except RecursionError:
        raise MediaError("nests too deeply. Give it a name that ends in .txt") from None


def from_json_lines(text: str) -> Iterator[str]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield from from_json(line, number)
            yield "\n"


def _lines_of(value: Any, path: str) -> Iterator[str]:
    """An object is a tuple of pairs. A blank line parts the objects of a list."""
    if isinstance(value, tuple) and value:
        for key, item in value:
            yield from _lines_of(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for item in value:
            yield from _lines_of(item, path)
            yield "\n" if isinstance(item, tuple | list) else ""
    else:
        text = value if isinstance(value, str) else json.dumps(value)
        yield f"{path}: {text}\n" if path else f"{text}\n"


READERS: dict[str, Callable[[str], Iterator[str]]] = {
    "CSV": from_csv,
    "JSON": from_json,
    "JSON Lines": from_json_lines,
}
