"""How good a rule is. Each ratio is one division of whole numbers."""

import numpy as np
import pyarrow as pa

from mql.data.arrow import defined, from_numpy
from mql.kernels.job import Array, Job
from mql.mining.patterns.spec import RULE_MEASURES

_ROWS_AT_ONCE = 1 << 15


def rule_measures(job: Job, counts: Array, lhs_counts: Array, rhs_counts: Array, totals: int | Array) -> list[pa.Array]:
    """`totals` is the number of baskets, for all the rules or for each."""
    job.check_memory(8 * len(RULE_MEASURES) * len(counts))
    wholes, ratios = np.empty((3, len(counts)), np.int64), np.empty((5, len(counts)))

    def measure(start: int) -> None:
        rows = slice(start, start + _ROWS_AT_ONCE)
        count, lhs, rhs = wholes[:, rows] = np.array([counts[rows], lhs_counts[rows], rhs_counts[rows]], np.int64)
        total = totals[rows] if isinstance(totals, np.ndarray) else totals
        support, confidence, lift, leverage, conviction = ratios[:, rows]
        with np.errstate(divide="ignore", invalid="ignore"):
            np.divide(count, total, out=support)
            np.divide(count, lhs, out=confidence)
            np.divide(count * total, lhs * rhs, out=lift)
            np.divide(count * total - lhs * rhs, total * total, out=leverage)
            np.divide(lhs * (total - rhs), (lhs - count) * total, out=conviction)

    job.map("measuring rules", measure, range(0, len(counts), _ROWS_AT_ONCE))
    return [from_numpy(wholes[0]), *map(defined, ratios), *map(from_numpy, wholes[1:])]


def strongest_first(count: Array, lhs_count: Array) -> Array:
    """The order of rules by falling confidence, then by falling count. Ties stay as they are."""
    count_bits, place_bits = int(lhs_count.max(initial=0)).bit_length(), len(count).bit_length()
    if 3 * count_bits + place_bits > 62:
        return np.lexsort((-count, -(count / lhs_count)))
    # Ten times as fast, when all the keys fit in one word. Unequal confidences differ within 2 * count_bits bits.
    keys = np.left_shift(count, 2 * count_bits, dtype=np.int64)
    keys //= lhs_count
    keys <<= count_bits
    keys |= count
    keys *= -1 << place_bits
    keys |= np.arange(len(count), dtype=np.uint32)
    keys.sort()
    keys &= (1 << place_bits) - 1
    return keys
