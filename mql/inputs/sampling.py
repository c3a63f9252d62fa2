"""SAMPLE, as a bottom-k sample: each group or row has a *draw*, a hash of its values, and the lowest draws are taken.

Identical rows are told apart by their number among their copies. Numbering them is a sort, so the highest draw to take
is found from counts of hashes instead, and only the rows that may be taken are ever sorted.
"""

from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Amount
from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, to_numpy
from mql.data.query import Query, joined, quoted
from mql.data.rows import Rows
from mql.data.types import BIGINT, Column, SqlType
from mql.errors import Error
from mql.execution.placement import dataset_of
from mql.kernels.job import Array

_STAGE = "drawing the sample"
# The working memory for a byte of hashes, while they are counted.
_GROWTH = 8
# Draws are first counted by so many of their leading bits.
_BUCKET_BITS = 12
_DRAWS_AT_ONCE = 1 << 17
# The size of the Bloom filter for the rows that have copies.
_BITS_FOR_A_ROW, _MOST_BITS = 32, 1 << 20
_FIRST = "1::BIGINT"
_COPIES = [Column("first", SqlType("ubigint", "UBIGINT")), Column("number", BIGINT)]


class _Cut(NamedTuple):
    highest: int
    # The hashes, modulo _MOST_BITS, of all the rows that have copies of which one may be taken.
    repeated: Array


class Sampler(NamedTuple):
    context: Context
    # The source's query for a select list.
    select: Callable[..., Query]
    amount: Amount
    seed: int

    def of_groups(self, keys: Sequence[Query]) -> Query:
        """The condition that a row's group is in the sample."""
        hashed = Query("hash(", joined(keys), ")")
        # Rows with a NULL key form no group, so they must not take a place in the sample.
        present = joined((Query("(", key, ") IS NOT NULL") for key in keys), " AND ")
        groups = self.select("DISTINCT ", hashed, " AS first, ", present, " AS keyed")
        cut = self._cut(Query("SELECT first, 0 AS variant FROM (", groups, ") WHERE keyed"))
        return Query(self._draw(hashed), f" <= {cut.highest}")

    def of_rows(self, columns: Sequence[Column]) -> Query:
        """The clauses that follow WHERE. They use QUALIFY, so that a window in the select list sees all the rows."""
        times = Counter(name.lower() for name, _ in columns)
        columns = [column for column in columns if times[column.name.lower()] == 1]
        values = ", ".join(quoted(name) for name, _ in columns) or "1"
        first = f"hash({values}, {_FIRST})"
        highest, repeated = self._cut(self.select(f"{first} AS first, {_variant(columns)} AS variant"))
        drawn = self._draw(first)
        chosen = Query(drawn, f" <= {highest}")
        if len(repeated):
            # DuckDB tests the first condition before it sorts, since it needs only the columns that partition the rows.
            drawn = self._draw(f"hash({values}, row_number() OVER (PARTITION BY {values}))")
            chosen = Query("(", chosen, f" OR {_may_be_among(first, repeated)}) AND ", drawn, f" <= {highest}")
        else:  # QUALIFY must have a window, and DuckDB drops this one.
            chosen = Query(chosen, " AND (true OR row_number() OVER () > 0)")
        return Query(" QUALIFY ", chosen, " ORDER BY ", drawn, " ASC")

    def _draw(self, hashed: Query | str) -> Query:
        return Query("hash(xor(", hashed, f", hash({self.seed + 1}::UBIGINT)))")

    def _cut(self, hashes: Query) -> _Cut:
        """`hashes` has a row for each that may be drawn: `first`, the hash of its first copy, and its `variant`."""
        if self.context.dry:
            return _Cut(0, np.zeros(0, np.int64))
        dataset = dataset_of(self.context.workspace, None, hashes, _GROWTH, together=["first"])
        counts, before = dataset.replace_by_query(_STAGE, _count_copies, add)
        ((again,),) = self.context.database.fetch("SELECT coalesce(sum(first), 0) FROM (", hashes, ")")
        if (again - before) % 2**64:
            hint = "name it in a WITH clause before the statement, which reads it once"
            raise Error("SAMPLE needs a source that gives the same rows each time", hint)

        def histogram(site: Workspace, block: pa.Table) -> Array:
            sizes = np.zeros(1 << _BUCKET_BITS, np.int64)
            for _, draws in self._draws(site, block):
                sizes += np.bincount(_bucket(draws), minlength=len(sizes))
            return sizes

        ends = np.cumsum(counts.fold(_STAGE, histogram, add))
        wanted = min(self.amount.at_least(int(ends[-1])), int(ends[-1]))
        last, is_repeated = int(np.searchsorted(ends, wanted)), np.zeros(_MOST_BITS, bool)
        in_last = [np.zeros(0, np.uint64)]

        def gather(site: Workspace, block: pa.Table) -> None:
            firsts, has_copies = to_numpy(block["first"]), to_numpy(block["has_copies"])
            for rows, draws in self._draws(site, block):
                buckets = _bucket(draws)
                in_last.append(draws[buckets == last])
                is_repeated[firsts[rows[(buckets <= last) & has_copies[rows]]] % np.uint64(_MOST_BITS)] = True

        counts.scan(_STAGE, gather)
        counts.release()
        highest = np.sort(np.concatenate(in_last))[wanted - 1 - ends[last]] if wanted else 0
        return _Cut(int(highest), np.flatnonzero(is_repeated))

    def _draws(self, site: Workspace, block: pa.Table) -> Iterator[tuple[Array, Array]]:
        """In batches, for each copy: its row of the block, and its draw."""
        firsts, copies = to_numpy(block["first"]), to_numpy(block["copies"])
        ends, total = np.cumsum(copies), int(copies.sum())
        # DuckDB joins the hash of the last argument to that of the others by XOR, so one number can replace another.
        drawn = self._draw(f"xor(xor(first, hash({_FIRST})), hash(number))")
        for start in range(0, total, _DRAWS_AT_ONCE):
            places = np.arange(start, min(start + _DRAWS_AT_ONCE, total))
            rows = places if total == len(copies) else np.searchsorted(ends, places, side="right")
            batch = Rows.of(_COPIES, [from_numpy(firsts[rows]), from_numpy(ends[rows] - places)])
            with site.inner() as brief:
                draws = brief.database.run("SELECT ", drawn, f" FROM ({brief.view(batch)})").table.column(0)
            yield rows, to_numpy(draws)


def _count_copies(site: Workspace, hashes: Query) -> tuple[pa.Table, int]:
    """With the sum of the hashes, modulo 2 ** 64. Rows that differ but have one hash share their draws."""
    counts = site.database.run(
        "SELECT first, max(size) AS copies, sum(size) > 1 AS has_copies, sum(size)::BIGINT AS size ",
        "FROM (SELECT first, count(*) AS size FROM ",
        hashes,
        " GROUP BY first, variant) GROUP BY first",
    ).table
    return counts, int(np.dot(to_numpy(counts["first"]), to_numpy(counts["size"]).astype(np.uint64)))


def _variant(columns: Sequence[Column]) -> str:
    """SQL that tells apart the values to which DuckDB gives one hash, such as [] and NULL, or a HUGEINT's 0 and -1."""
    signs = [f"len({quoted(name)})" for name, kind in columns if kind.is_list]
    signs += [f"{quoted(name)} IS NULL" for name, kind in columns if kind.children]
    signs += [f"{quoted(name)} < 0" for name, kind in columns if kind.id in ("hugeint", "decimal")]
    return f"hash({', '.join(signs) or 0})"


def _bucket(draws: Array) -> Array:
    return (draws >> np.uint64(64 - _BUCKET_BITS)).astype(np.int64)


def _may_be_among(hashed: str, hashes: Array) -> str:
    """SQL for a Bloom filter with one hash function."""
    size = min(1 << (_BITS_FOR_A_ROW * len(hashes) - 1).bit_length(), _MOST_BITS)
    bitmap = np.packbits(np.bincount(hashes % size, minlength=size).astype(bool)).tobytes()
    return f"get_bit(from_base64('{b64encode(bitmap).decode()}')::BIT, ({hashed} % {size})::INTEGER) = 1"
