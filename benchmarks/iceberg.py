"""MINE ICEBERG beside the same text as DuckDB's SELECT."""

import numpy as np
import pyarrow as pa

import mql
from benchmarks.timing import header, row, statement

KEYS = "a, b, c, d, e, f"
CUBE = f"GROUP BY CUBE ({KEYS})"
WORKLOADS = {
    "Cube of 6 Zipf keys, `count(*) >= 1000`": f"{KEYS}, count(*) FROM zipf {CUBE} HAVING count(*) >= 1000",
    "The same with `sum` and `avg`": f"{KEYS}, sum(q), avg(q) FROM zipf {CUBE} HAVING count(*) >= 1000",
    "The same with `sum(q) >= 50000`, some `q` negative": f"{KEYS}, sum(q) FROM zipf {CUBE} HAVING sum(q) >= 50000",
    "Rollup of 6 Zipf keys": f"{KEYS}, count(*) FROM zipf GROUP BY ROLLUP ({KEYS}) HAVING count(*) >= 1000",
    "3 keys, 5M rows, few qualifying values": "a, b, c, count(*) FROM sparse GROUP BY ALL HAVING count(*) >= 10000",
    "Cannot pay: 3 keys, 5M rows, every value qualifies": "a, b, c, count(*) FROM sparse GROUP BY ALL HAVING count(*) >= 5",
    "Cannot pay: cube of 6 keys with 3 values each": f"{KEYS}, sum(q) FROM dense {CUBE} HAVING count(*) >= 10",
    "Cannot pay: cube of 4 Zipf keys, `avg(q) > 98`": "a, b, count(*) FROM zipf GROUP BY CUBE (a, b, c, d) HAVING avg(q) > 98",
    "Cannot pay: 2 Zipf keys": "a, b, count(*) FROM zipf GROUP BY a, b HAVING count(*) >= 1000",
}


def tables(rows=1_000_000):
    random = np.random.default_rng(0)
    quantity = {"q": random.integers(-5, 100, rows)}
    yield "zipf", {key: random.zipf(1.3, rows) % 10_000 for key in "abcdef"} | quantity
    yield "dense", {key: random.integers(0, 3, rows) for key in "abcdef"} | quantity
    is_common = random.random(5 * rows) < 0.02
    yield "sparse", {key: np.where(is_common, 0, random.integers(1, 2000, 5 * rows)) for key in "abc"}


def run(_):
    with mql.connect() as db:
        for name, columns in tables():
            db.register("generated", pa.table(columns))
            db.execute(f"CREATE TABLE {name} AS FROM generated")
        header("Workload", "Results", "Method", "MQL (s)", "SELECT (s)", "Ratio")
        for name, text in WORKLOADS.items():
            ours, found = statement(db, f"MINE ICEBERG {text}")
            theirs, expected = statement(db, f"SELECT {text}")
            if len(found) != len(expected):
                raise SystemExit(f"{name}: MQL found {len(found):,} results, and SELECT found {len(expected):,}")
            steps = [step for step, _ in db.execute(f"EXPLAIN MINE ICEBERG {text}").fetchall()]
            method = next((step for step in ("bottom-up", "a priori") if step in steps), "plain")
            row(name, len(found), method, ours, theirs, theirs / ours)
