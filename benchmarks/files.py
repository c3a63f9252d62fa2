"""LOAD TABLE of a 200 MB file beside DuckDB's `read_csv` with its defaults. The files are always generated."""

import tempfile
import tracemalloc
from pathlib import Path

import duckdb

import mql
from benchmarks.timing import best_of, header, row

COLUMNS = {
    "Till lines": (
        2_400_000,
        "500000 + i // 20 AS invoice, 'S' || hash(i) % 4000 AS code, 'CAFÉ ITEM ' || md5((hash(i) % 4000)::VARCHAR)[:14] AS name, "
        "hash(i, 1) % 24 AS qty, TIMESTAMP '2024-01-01' + INTERVAL (i // 20) MINUTE AS sold, hash(i, 2) % 2000 / 100 AS price, "
        "nullif(hash(i // 20) % 5000, 0) AS customer, ['France', 'Norway, north'][1 + (i % 2)::INT] AS country",
    ),
    "Numbers": (2_500_000, ", ".join(f"round(hash(i, {at}) % 10000000 / 1000, 3) AS x{at}" for at in range(9))),
    "Small whole numbers": (4_300_000, ", ".join(f"hash(i, {at}) % 100 AS x{at}" for at in range(16))),
    "Day-first dates, decimal commas": (
        4_000_000,
        "i // 20 AS invoice, 'item ' || hash(i) % 4000 AS name, replace((hash(i, 2) % 2000 / 100)::VARCHAR, '.', ',') AS price, "
        "strftime(TIMESTAMP '2024-01-01' + INTERVAL (i // 20) MINUTE, '%d/%m/%Y %H:%M') AS sold, hash(i, 1) % 2400 AS qty",
    ),
    "Line breaks in values": (
        2_400_000,
        "i AS id, hash(i) % 999 AS qty, md5(i::VARCHAR) || chr(10) || md5((-i)::VARCHAR) AS remark",
    ),
}


def run(_data):
    header("File", "MB", "MQL (s)", "`read_csv` (s)", "MQL's time over it", "Python's peak (MB)")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        for name, (rows, columns) in COLUMNS.items():
            with duckdb.connect() as plain:
                plain.execute(f"COPY (SELECT {columns} FROM range({rows}) r(i)) TO '{path}'")
                theirs, _ = best_of(lambda: plain.execute(f"CREATE OR REPLACE TABLE t AS FROM read_csv('{path}')"))
            with mql.connect() as db:
                load = f"LOAD OR REPLACE TABLE t FROM '{path}'"
                seconds, _ = best_of(lambda: db.execute(load))  # noqa: B023
                tracemalloc.start()
                db.execute(load)
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
                if db.execute("SELECT count(*) FROM t").fetchall() != [(rows,)]:
                    raise SystemExit(f"{name}: MQL lost rows")
            row(name, round(path.stat().st_size / 1e6), seconds, theirs, seconds / theirs, round(peak / 1e6))
