"""Data larger than memory_limit, at a tenth of the full size and at all of it, from a database file and from Parquet."""

import subprocess
import sys
import tempfile
from pathlib import Path

import mql
from benchmarks import generated
from benchmarks.timing import header, row

LIMIT = "500MB"
WORKLOADS = [
    (
        generated.till_lines_sql,
        100_000_000,
        {
            "Rules": "MINE RULES FROM {} GROUP BY basket WITH SUPPORT 0.01% CONFIDENCE 50%",
            "Rules by Apriori": "MINE RULES FROM {} GROUP BY basket USING APRIORI WITH SUPPORT 0.2% CONFIDENCE 50%",
            "Sequences": "MINE SEQUENCES FROM {} GROUP BY basket SEQUENCE BY step WITH SUPPORT 0.01%",
        },
    ),
    (
        generated.labelled_rows_sql,
        20_000_000,
        {
            "Tree": "MINE TREE PREDICTING y FROM {}",
            "BIRCH": "MINE CLUSTERS FROM {} USING BIRCH WITH K 8",
            "k-means": "MINE CLUSTERS FROM {} WITH K 8",
        },
    ),
]
_ONCE = """
import sys, time, mql
with mql.connect(sys.argv[1]) as db:
    db.execute(sys.argv[2])
    start = time.perf_counter()
    results = len(db.execute(sys.argv[3]))
    seconds = time.perf_counter() - start
peak = next(line for line in open('/proc/self/status') if line.startswith('VmHWM'))
print(results, seconds, int(peak.split()[1]) * 1024 / 1e6)
"""


def run(_data):
    header("Workload", "From", "Rows", "Results", "Seconds", "Peak MB", "At a tenth: seconds", "Peak MB", "Growth")
    for generate, size, statements in WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            tenth, full = (stored(Path(folder) / str(rows), generate(rows)) for rows in (size // 10, size))
            for name, text in statements.items():
                for kind in full:
                    (_, short, less), (results, seconds, peak) = best(*tenth[kind], text), best(*full[kind], text)
                    row(name, kind, size, round(results), seconds, round(peak), short, round(less), seconds / short)


def stored(stem, query):
    database, parquet = stem.with_suffix(".duckdb"), stem.with_suffix(".parquet")
    with mql.connect(database) as db:
        db.execute(f"CREATE TABLE t AS {query}; COPY t TO $path", {"path": parquet})
    return {"table": (database, "t"), "Parquet": (":memory:", f"'{parquet}'")}


def best(database, source, text):
    """Of three runs: the number of results, the shortest time and the highest peak."""
    results, times, peaks = zip(*(once(database, source, text) for _ in range(3)), strict=True)
    return results[0], min(times), max(peaks)


def once(database, source, text):
    """In a new process: the number of results, the statement's time, and the process's peak memory (Linux)."""
    arguments = [str(database), f"SET memory_limit = '{LIMIT}'", text.format(source)]
    output = subprocess.run([sys.executable, "-c", _ONCE, *arguments], check=True, stdout=subprocess.PIPE).stdout
    return tuple(map(float, output.split()))
