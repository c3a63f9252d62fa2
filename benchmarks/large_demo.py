"""The demo's tables and files at a large size, with the same columns, so that the specs' examples run on them."""

import shutil
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

import mql
from benchmarks.generated import till_lines_sql, uniform
from mql import demo

ROWS = 500_000


def _named(number, *names):
    """The demo's own names for the first numbers, since the examples speak of those."""
    return f"coalesce({list(names)}[{number} + 1], 'no ' || {number})"


def _chance(seed, share):
    return f"{uniform('i', str(seed))} < {share}"


_RANGE = f"range({ROWS}) r(i)"
# The commonest items come first.
_LINES = f"""(SELECT * REPLACE (rank AS item) FROM ({till_lines_sql(ROWS)}) JOIN
(SELECT item, row_number() OVER (ORDER BY count(*) DESC, item) - 1 AS rank FROM ({till_lines_sql(ROWS)}) GROUP BY item)
USING (item) ORDER BY basket, step, item)"""
_QUERIES = {
    "purchases": f"""SELECT basket AS transid, basket // 5 AS custid, DATE '1999-01-01' + (basket % 365)::INTEGER AS date,
        {_named("item", "ink", "juice", "pen", "milk")} AS item, (1 + hash(basket, item) % 5)::BIGINT AS qty FROM {_LINES}""",
    "categories": f"""SELECT {_named("i", "ink", "juice", "pen", "milk")} AS item, 'shelf ' || i // 50 AS category
        FROM range(10000) r(i)""",
    "insurance": f"""SELECT age, cartype, (age < 26 OR cartype IN ('Sports', 'no 7')) != ({_chance(3, 0.1)}) AS highrisk
        FROM (SELECT i, (18 + hash(i) % 60)::BIGINT AS age, {_named("(hash(i, 1) % 12)::INTEGER", "Sedan", "Sports", "Truck")} AS cartype
        FROM {_RANGE})""",
    "customers": f"""SELECT i AS customer_id, (20 + i % 3 * 18 + hash(i) % 12)::BIGINT AS age,
        (25000 + i % 3 % 2 * 50000 + hash(i, 1) % 200 * 100)::BIGINT AS salary,
        {_named("(hash(i, 2) % 4)::INTEGER", "north", "south")} AS region FROM {_RANGE}""",
    "orders": f"""SELECT basket AS customer, DATE '2026-01-01' + 7 * step::INTEGER AS day,
        {_named("item", "printer", "ink")} AS item FROM {_LINES}""",
    "visits": f"""SELECT {_named("i // 500", "north")} AS shop, DATE '2025-01-01' + (i % 500)::INTEGER AS day,
        (1000 + sum((hash(i) % 21)::INTEGER - 10) OVER (PARTITION BY i // 500 ORDER BY i))::BIGINT AS visitors FROM {_RANGE} ORDER BY i""",
    "lawn": f"""SELECT if(summer, 'summer', 'winter') AS season, if(COLUMNS('rain|sprinkler|wet|slippery'), 'yes', 'no') FROM
        (SELECT {_chance(1, 0.5)} AS summer, {_chance(2, "if(summer, 0.2, 0.6)")} AS rain, {_chance(3, "if(summer, 0.6, 0.1)")} AS sprinkler,
        {_chance(4, "if(rain OR sprinkler, 0.9, 0.05)")} AS wet, {_chance(5, "if(wet, 0.7, 0.05)")} AS slippery FROM {_RANGE})""",
}


@cache
def small_tables():
    return {name: mql.query("FROM $path", {"path": demo.file_of(name)}).arrow() for name in demo.TABLES}


@cache
def tables():
    return {
        name: mql.query(_QUERIES[name]).arrow().rename_columns(small.column_names).combine_chunks()
        for name, small in small_tables().items()
    }


def files(folder):
    """The sample files, with the lines after any title repeated up to 10 MB. A network cannot be repeated."""
    samples = Path(shutil.copytree(Path(demo.file_of("lawn")).parent, folder / "samples"))
    for name, title_lines, last in (
        ("untidy.csv", 3, -1),
        ("categories.csv", 1, None),
        ("clicks.txt", 0, None),
        ("shapes.txt", 0, None),
    ):
        lines = (samples / name).read_bytes().splitlines(keepends=True)
        body = b"".join(lines[title_lines:last])
        (samples / name).write_bytes(b"".join(lines[:title_lines]) + body * (10_000_000 // len(body)))
    return samples


def codes_for(tables):
    """A whole number for each text in the tables."""
    columns = (column for table in tables.values() for column in table.columns if pa.types.is_string(column.type))
    return {
        text: code for code, text in enumerate(sorted({text for one in columns for text in one.unique().to_pylist()}))
    }


def coded(table, codes):
    if not codes:
        return table
    texts = pa.array(list(codes))
    columns = [
        pc.index_in(one, texts).cast(pa.int64()) if pa.types.is_string(one.type) else one for one in table.columns
    ]
    return pa.table(columns, names=table.column_names)
