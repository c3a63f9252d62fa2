"""Texts to codes and back, eight bytes at a time. Arrow does both a few times slower for short texts that recur.

As in Arrow, text i is `characters[offsets[i]:offsets[i + 1]]`.
"""

from typing import Any

import numpy as np

from mql.kernels.intrinsics import load_word, store_word
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, read_only

# The hash table has 2 ** SLOT_BITS slots, and is given up when half full.
SLOT_BITS = 17
_SLOT = np.dtype([("key", np.uint64), ("code", np.int32), ("first", np.int32)])
_MIX = np.uint64(0x9E3779B97F4A7C15)
_LONG = np.uint64(0xFF << 56)


def encode_texts(offsets: Array, characters: Array) -> tuple[Array, Array] | None:
    """Each text's code, and for each code the first text that has it. None if too many differ."""
    slots = np.zeros(1 << SLOT_BITS, _SLOT)
    codes, firsts = np.empty(len(offsets) - 1, np.int32), np.empty(len(slots) // 2, np.int32)
    count = _encode(read_only(offsets), read_only(characters), slots, 64 - SLOT_BITS, codes, firsts)
    return (codes, firsts[:count]) if count >= 0 else None


def take_texts(offsets: Array, characters: Array, codes: Array) -> tuple[Array, Array]:
    """The offsets and characters of the texts at these places. `characters` must have eight bytes to spare."""
    offsets, characters, codes = map(read_only, (offsets, characters, codes))
    taken = np.empty(len(codes) + 1, np.int32)
    size = _measure(offsets, codes, taken)
    if size >= 2**31:
        return np.array([size]), characters[:0]
    out = np.empty(size + 8, np.uint8)
    _take(offsets, characters, codes, taken, out)
    return taken, out


@kernel
def _encode(offsets: Array, characters: Array, slots: Array, shift: int, codes: Array, firsts: Array) -> int:
    """A text of up to seven bytes is its own key. A longer one has a hash, and is compared with the slot's first."""
    count = 0
    for row in range(len(codes)):
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        key = _short_key(characters, start, length) if length < 8 else _long_key(characters, start, length)
        at = key * _MIX >> np.uint64(shift)
        while slots[at].key != 0:
            if slots[at].key == key and (length < 8 or _is_same(offsets, characters, slots[at].first, start, length)):
                break
            at = (at + np.uint64(1)) & np.uint64(len(slots) - 1)
        if slots[at].key == 0:
            if count == len(firsts):
                return -1
            slots[at].key, slots[at].code, slots[at].first = key, count, row
            firsts[count] = row
            count += 1
        codes[row] = slots[at].code
    return count


@inline
def _short_key(characters: Array, start: int, length: int) -> Any:
    word = np.uint64(0)
    if start + 8 <= len(characters):
        word = load_word(characters, start) & ((np.uint64(1) << np.uint64(8 * length)) - np.uint64(1))
    else:
        for at in range(length):
            word |= np.uint64(characters[start + at]) << np.uint64(8 * at)
    return word | np.uint64(length + 1) << np.uint64(56)


@inline
def _long_key(characters: Array, start: int, length: int) -> Any:
    key = load_word(characters, start + length - 8) + np.uint64(length)
    for at in range(start, start + length - 8, 8):
        key *= _MIX
        key = (key ^ key >> np.uint64(32)) + load_word(characters, at)
    key *= _MIX
    return key ^ key >> np.uint64(32) | _LONG


@inline
def _is_same(offsets: Array, characters: Array, row: int, start: int, length: int) -> bool:
    other = offsets[row]
    if offsets[row + 1] - other != length:
        return False
    differing = load_word(characters, start + length - 8) ^ load_word(characters, other + length - 8)
    for at in range(0, length - 8, 8):
        differing |= load_word(characters, start + at) ^ load_word(characters, other + at)
    return bool(differing == 0)


@kernel
def _measure(offsets: Array, codes: Array, taken: Array) -> int:
    size = taken[0] = 0
    for row in range(len(codes)):
        code = np.uint32(codes[row])
        size += offsets[np.uint32(code + 1)] - offsets[code]
        taken[row + 1] = size
    return size


@kernel
def _take(offsets: Array, characters: Array, codes: Array, taken: Array, out: Array) -> None:
    """What is written past a text's end is overwritten by the next."""
    for row in range(len(codes)):
        source, target = offsets[np.uint32(codes[row])], taken[row]
        while True:
            store_word(out, target, load_word(characters, source))
            source, target = source + 8, target + 8
            if target >= taken[row + 1]:
                break
