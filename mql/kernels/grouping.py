"""Equal hashes, found through a hash table with linear probing. A stable sort takes ten times as long."""

from typing import NamedTuple

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array

_MIXER = np.uint64(0x9E3779B97F4A7C15)


class EqualHashes(NamedTuple):
    # For each place: the first that has its hash, and how many earlier ones have it.
    firsts: Array
    numbers: Array
    # For each first place, how many have its hash. It is 0 for the others.
    counts: Array

    @staticmethod
    def of(hashes: Array) -> "EqualHashes":
        found, bits = EqualHashes(*np.zeros((3, len(hashes)), np.int32)), (3 * len(hashes) // 2 + 1).bit_length()
        _group(np.require(hashes, np.uint64, ["C", "W"]), np.uint64(64 - bits), np.zeros(1 << bits, np.int32), found)
        return found


@kernel
def _group(hashes: Array, shift: np.uint64, slots: Array, found: EqualHashes) -> None:
    """A slot holds 1 more than a first place, and 0 if it is free."""
    last = np.uint64(len(slots) - 1)
    for at in range(len(hashes)):
        slot = hashes[at] * _MIXER >> shift
        while slots[slot] and hashes[np.uint64(slots[slot] - 1)] != hashes[at]:
            slot = slot + np.uint64(1) & last
        if not slots[slot]:
            slots[slot] = at + 1
        first = np.uint64(slots[slot] - 1)
        found.firsts[at], found.numbers[at] = first, found.counts[first]
        found.counts[first] += 1
