"""The thresholds that a tree may use, and rows as codes among them."""

from collections.abc import Sequence

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job
from mql.kernels.trees.model import Batch, Bins

EXACT_VALUES = 10_000
QUANTILES = 512
BATCH_ROWS = 1 << 17
_BLOCK = 256


def choose_bins(job: Job, values: Array, category_counts: Sequence[int | None]) -> Bins:
    def tops_of(attribute: int) -> Array:
        count = category_counts[attribute]
        return np.append(np.nan, _thresholds(values[attribute]) if count is None else np.arange(count))

    tops = job.map("choosing thresholds", tops_of, range(len(values)))
    is_category = np.array([count is not None for count in category_counts])
    return Bins(np.cumsum([0, *map(len, tops)]), np.concatenate(tops), is_category)


def as_batches(job: Job, bins: Bins, values: Array, targets: Array) -> list[Batch]:
    code = np.uint16 if bins.widest <= 1 << 16 else np.uint32

    def batch_from(start: int) -> Batch:
        rows = slice(start, start + BATCH_ROWS)
        batch = Batch(np.empty((len(values), len(targets[rows])), code), targets[rows].astype(np.float64))
        for attribute, codes in enumerate(batch.codes):
            _encode(values[attribute, rows], bins.tops[bins.starts[attribute] : bins.starts[attribute + 1]], codes)
        return batch

    return job.map("encoding rows", batch_from, range(0, len(targets), BATCH_ROWS))


def _thresholds(values: Array) -> Array:
    ordered = np.sort(values)
    ordered = ordered[: np.searchsorted(ordered, np.nan)]
    distinct = np.append(ordered[:-1][ordered[:-1] != ordered[1:]], ordered[-1:])
    if len(distinct) > EXACT_VALUES:
        # Quantiles of the rows alone would leave few thresholds where one value fills most of the rows.
        steps = np.arange(1, QUANTILES + 1)
        distinct = np.union1d(*(among[steps * (len(among) - 1) // QUANTILES] for among in (ordered, distinct)))
    return distinct + 0.0  # Whether -0.0 or 0.0 was kept depends on the order of rows.


@kernel
def _encode(values: Array, tops: Array, codes: Array) -> None:
    """Binary searches for a block of rows in step, so that none waits for its own last read.

    Each comparison sets a bit of the code. Written as a choice it would compile to a branch, eight times as slow.
    """
    last, bits = np.uint64(len(tops) - 1), 0
    while 1 << bits < len(tops) - 1:
        bits += 1
    for start in range(0, len(values), _BLOCK):
        block, found = values[start : start + _BLOCK], codes[start : start + _BLOCK]
        for row in range(len(block)):
            found[row] = 0
        for bit in range(bits - 1, -1, -1):
            for row in range(len(block)):
                top = tops[min(np.uint64(found[row] + (1 << bit)), last)]
                found[row] |= np.int64(top < block[row]) << bit
        for row in range(len(block)):
            found[row] += not np.isnan(block[row])
