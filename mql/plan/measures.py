"""How good a rule is. Each ratio is one division of whole numbers."""

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy
from mql.data.types import BIGINT, DOUBLE, Column
from mql.kernels.job import Array

RULE_MEASURES = [
    Column("count", BIGINT),
    *(Column(name, DOUBLE) for name in ("support", "confidence", "lift", "leverage", "conviction")),
    Column("lhs_count", BIGINT),
    Column("rhs_count", BIGINT),
]


def rule_measures(count: Array, lhs_count: Array, rhs_count: Array, total: int) -> list[pa.Array]:
    count, lhs_count, rhs_count = (array.astype(np.int64) for array in (count, lhs_count, rhs_count))
    observed, expected = count * total, lhs_count * rhs_count
    with np.errstate(divide="ignore", invalid="ignore"):
        conviction = (lhs_count * (total - rhs_count)) / ((lhs_count - count) * total)
        ratios = count / total, count / lhs_count, observed / expected, (observed - expected) / (total * total)
    return [
        *map(from_numpy, (count, *ratios)),
        from_numpy(conviction, valid=~np.isnan(conviction)),
        *map(from_numpy, (lhs_count, rhs_count)),
    ]


def strongest_first(count: Array, lhs_count: Array) -> Array:
    """The order of rules by falling confidence, then by falling count. Ties stay as they are."""
    return np.lexsort((-count, -(count / lhs_count)))
