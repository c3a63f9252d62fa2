"""Lines cut into words and dictionary-encoded, so that any rule for a word is applied to the distinct ones only."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import dictionary_encoded
from mql.data.files.blocks import NotPlainError, fits_in_memory, map_blocks
from mql.data.scratch import Scratch

Numbers = np.ndarray[Any, Any]

# A shorter file is split sooner in SQL alone.
FEWEST_BYTES = 1 << 14
BLOCK_BYTES = 1 << 19


class Lines(NamedTuple):
    # Each word's place among the distinct ones. Between two delimiters is an empty word, and a blank line has one.
    codes: Numbers
    # Where the words of each line begin, and those of the last end.
    offsets: Numbers

    def only(self, is_kept: Numbers) -> "Lines":
        """With the words for which this, by code, is true."""
        kept = is_kept.take(self.codes)
        dropped = np.flatnonzero(~kept)
        return Lines(self.codes[kept], self.offsets - np.searchsorted(dropped, self.offsets)) if len(dropped) else self


class Words:
    def __init__(self, scratch: Scratch, copy: Path, delimiter: str) -> None:
        """A space as the delimiter stands for a tab too. Quotes are not understood."""
        if copy.stat().st_size < max(FEWEST_BYTES, 1) or not fits_in_memory(scratch, copy):
            raise NotPlainError
        self._stop, marks = scratch.database.stop, " \t" if delimiter == " " else delimiter
        self._blocks = list(map_blocks(scratch, copy, BLOCK_BYTES, partial(_split, marks.encode())))
        self._codes, self.distinct = dictionary_encoded(pa.chunked_array([words for _, words in self._blocks]))

    def blocks(self) -> Iterator[Lines]:
        """They can be had only once, since each is freed as it is given."""
        start = 0
        while self._blocks:
            self._stop.check_cancelled()
            lines, words = self._blocks.pop(0)
            yield Lines(self._codes[start : start + len(words)].take(lines.codes), lines.offsets)
            start += len(words)


def _split(marks: bytes, block: bytes) -> tuple[Lines, pa.Array]:
    if b'"' in block:
        raise NotPlainError
    data = np.frombuffer(block, np.uint8)
    is_end = data == ord("\n")
    line_ends = np.flatnonzero(is_end)
    for mark in marks:
        is_end |= data == mark
    ends = np.flatnonzero(is_end)
    # Each word keeps the mark after it for now, so the text need not be copied.
    offsets = np.zeros(len(ends) + 1, np.int32)
    np.add(ends, 1, out=offsets[1:], casting="unsafe")
    codes, words = dictionary_encoded(
        pa.Array.from_buffers(pa.binary(), len(ends), [None, pa.py_buffer(offsets), pa.py_buffer(block)])
    )
    try:
        words = pc.utf8_slice_codeunits(words.cast(pa.string()), 0, -1)
    except pa.ArrowInvalid:  # It is not UTF-8.
        raise NotPlainError from None
    return Lines(codes, np.append(0, np.searchsorted(ends, line_ends) + 1)), words
