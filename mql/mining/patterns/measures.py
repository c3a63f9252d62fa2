"""How good a rule is. Where it can be, a ratio is one division of whole numbers, so that equal rules tie exactly."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from mql.binder.options import Options
from mql.data.arrow import defined, from_numpy
from mql.data.types import Column
from mql.kernels.job import Array, Job
from mql.mining.patterns.spec import RULE_MEASURES
from mql.syntax.tree import Command

_ROWS_AT_ONCE = 1 << 15

# Of n baskets, a hold the left side, b the right and c both; and `excess` is c * n - a * b.
_FORMULAS: dict[str, Callable[[Array, Array, Array, Array, Array], Array]] = {
    "jaccard": lambda n, a, b, c, excess: c / (a + b - c),
    "cosine": lambda n, a, b, c, excess: c / np.sqrt(a * b),
    "kulczynski": lambda n, a, b, c, excess: c * (a + b) / (2 * a * b),
    "imbalance": lambda n, a, b, c, excess: np.abs(a - b) / (a + b - c),
    "certainty": lambda n, a, b, c, excess: excess / (a * (n - b)),
    "odds_ratio": lambda n, a, b, c, excess: c * (n - a - b + c) / ((a - c) * (b - c)),
    "relative_risk": lambda n, a, b, c, excess: c * (n - a) / (a * (b - c)),
    "phi": lambda n, a, b, c, excess: excess / np.sqrt(1.0 * (a * (n - a)) * (b * (n - b))),
    "chi_squared": lambda n, a, b, c, excess: 1.0 * n * excess * excess / (1.0 * (a * (n - a)) * (b * (n - b))),
    "zhang": lambda n, a, b, c, excess: excess / np.maximum(c * (n - a), a * (b - c)),
}


def asked_for(command: Command, options: Options, keys: Sequence[Column], measures: Sequence[Column]) -> list[Column]:
    """The optional measures that the statement names, other than as the keys of its partitions."""
    if options["MEASURES"]:
        return list(measures)
    named = {name for clause in ("having", "order_by") for part in command.parts(clause) for name in part.names()}
    named -= {key.name.lower() for key in keys}
    return [measure for measure in measures if measure.name in named]


def interest_measure(
    job: Job, name: str, counts: Array, lhs_counts: Array, rhs_counts: Array, totals: int | Array
) -> pa.Array:
    """One of `INTEREST_MEASURES`."""
    job.check_memory(8 * len(counts))
    values = np.empty(len(counts))

    def measure(start: int) -> None:
        rows = slice(start, start + _ROWS_AT_ONCE)
        n, a, b, c = (
            np.broadcast_to(own, len(values))[rows].astype(np.int64) for own in (totals, lhs_counts, rhs_counts, counts)
        )
        if name == "p_value":
            from mql.kernels.fisher import p_values

            values[rows] = p_values(c, a, b, n)
        else:
            with np.errstate(divide="ignore", invalid="ignore"):
                values[rows] = _FORMULAS[name](n, a, b, c, c * n - a * b)

    job.map("measuring rules", measure, range(0, len(counts), _ROWS_AT_ONCE))
    return defined(values)


def rule_measures(job: Job, counts: Array, lhs_counts: Array, rhs_counts: Array, totals: int | Array) -> list[pa.Array]:
    """`totals` is the number of baskets, for all the rules or for each."""
    from mql.kernels.itemsets.rules import leverage_of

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
            leverage[:] = leverage_of(count, lhs, rhs, total)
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
