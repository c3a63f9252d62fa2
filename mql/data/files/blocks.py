"""A file's copy in blocks of whole lines, for Arrow's kernels to work through on several threads."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from mql.data.files.text import MAX_LINE
from mql.data.scratch import Scratch
from mql.data.stop import map_in_order

Outcome = TypeVar("Outcome")

# Rows are held outside DuckDB only if their text takes at most this share of `memory_limit`.
_SHARE_OF_MEMORY = 1 / 32
# Below this, asking for the limit would cost more than it could save.
_ALWAYS_FITS = 1 << 17


class NotPlainError(Exception):
    """The file has something that only the general way of reading it, in SQL, can judge."""


def fits_in_memory(scratch: Scratch, copy: Path) -> bool:
    size = copy.stat().st_size
    return size <= _ALWAYS_FITS or size <= scratch.database.limits()[1] * _SHARE_OF_MEMORY


def map_blocks(scratch: Scratch, copy: Path, size: int, work: Callable[[bytes], Outcome]) -> Iterator[Outcome]:
    """In the order of the file. No block ends between a pair of quotes."""
    threads = 1
    if copy.stat().st_size > size:
        most, memory_limit = scratch.database.limits()
        threads = int(max(1, min(most, memory_limit * _SHARE_OF_MEMORY / size)))
    # Even one block goes to another thread, since on the main one Arrow's reader would take Ctrl-C for itself.
    yield from map_in_order(work, _blocks(copy, size), threads, scratch.database.stop.check_cancelled)


def _blocks(copy: Path, size: int) -> Iterator[bytes]:
    with copy.open("rb") as file:
        while block := file.read(size) + file.readline():
            rest, is_open = bytearray(), b'"' in block and block.count(b'"') % 2 == 1
            while is_open:
                if not (line := file.readline()) or len(rest) > MAX_LINE:
                    raise NotPlainError
                rest += line
                is_open ^= line.count(b'"') % 2 == 1
            yield block + rest if rest else block


def lend(scratch: Scratch, table: pa.Table) -> str:
    """A name under which SQL reads the rows. Unlike `Scratch.view`, it takes no SQL for each column."""
    name = scratch.file().name
    scratch.callback(scratch.database.unregister, name)
    scratch.database.register(name, table)
    return name
