"""Time and memory at one size and at ten times that size, on generated data."""

import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import generated
from benchmarks.timing import header, in_new_process, row

AS_LISTS = "SELECT list(item) AS items FROM {} GROUP BY basket"
WORKLOADS = [
    ("Itemsets, lists", generated.till_lines, 100_000, AS_LISTS, "MINE ITEMSETS FROM t WITH SUPPORT 0.1%"),
    ("Itemsets, dense lists", generated.dense_lines, 100_000, AS_LISTS, "MINE ITEMSETS FROM t WITH SUPPORT 70%"),
    (
        "Rules, till rows",
        generated.till_lines,
        100_000,
        "FROM {}",
        "MINE RULES FROM t GROUP BY basket WITH SUPPORT 0.1% CONFIDENCE 50%",
    ),
    ("k-means, K 100", generated.blobs, 200_000, "FROM {}", "MINE CLUSTERS FROM t WITH K 100"),
    (
        "Subsequences of lists",
        generated.walk_table,
        50_000,
        "FROM {}",
        "FIND SUBSEQUENCES FROM t NEAR range(32) WITH NORMALIZE LIMIT 5",
    ),
]


def run(_data):
    header("Workload", "Size", "Seconds", "At ten times", "Growth", "Peak MB", "At ten times", "Growth")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.parquet"
        for name, generate, size, shape, text in WORKLOADS:

            def setup(rows, generate=generate, shape=shape):
                pq.write_table(generate(rows), path)
                return "CREATE TABLE t AS " + shape.format(f"'{path}'")

            compare(name, size, setup, text)

    # A view holds no rows, so the memory is BIRCH's own.
    view = "CREATE VIEW t AS SELECT hash(i) % 1000 / 7 AS x, hash(i, 1) % 1000 / 7 AS y FROM range({}) r(i)"
    compare("BIRCH, from a view", 1_000_000, view.format, "MINE CLUSTERS FROM t USING BIRCH WITH MAXCLUSTERS 1000")

    own_items = "CREATE TABLE t AS SELECT i AS basket, unnest(['own ' || i, 'tea', 'jam ' || i % 7]) AS item FROM range(100000) r(i)"
    seconds, memory = in_new_process(own_items, "MINE RULES FROM t GROUP BY basket WITH SUPPORT COUNT 1")
    print(f"\nAll rules of 100,000 baskets that each have an item of their own: {seconds:.2f} s, {memory:.0f} MB")


def compare(name, size, setup, text):
    (time, memory), (time_10, memory_10) = (in_new_process(setup(size * scale), text) for scale in (1, 10))
    row(name, size, time, time_10, time_10 / time, round(memory), round(memory_10), memory_10 / memory)
