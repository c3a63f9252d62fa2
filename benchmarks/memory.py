"""The peak memory of a process that runs one statement, beside that of another checkout of MQL (Linux).

What the rows cost is the peak less that of the same statement on a few rows, which is nearly all loaded code.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import duckdb

from benchmarks import cliffs, generated, timing
from benchmarks.timing import header, is_chosen, row

FEW_ROWS, SIZES = 500, (100_000, 1_000_000)
# After so many seconds, a statement's peak so far is taken.
PATIENCE = 20
# For each statement, `{}` is the place of PARTITION BY.
STATEMENTS = {
    "Itemsets": "MINE ITEMSETS OF item % 50 FROM lines GROUP BY basket {} WITH SUPPORT 30%",
    "Rules": "MINE RULES OF item % 20 FROM lines GROUP BY basket {} WITH SUPPORT 50%",
    "Sequences": "MINE SEQUENCES OF item % 20 FROM lines GROUP BY basket SEQUENCE BY step {} WITH SUPPORT 60%",
    "Itemsets of columns": "MINE ITEMSETS OF x0, x1, c FROM t {} WITH SUPPORT 20%",
    **cliffs.PARTITIONED,
}
TREE = f"CREATE MODEL tree AS MINE TREE {cliffs.LEARN.format('WHERE shop < 20')};"
PROGRAM = """
import sys, mql
db = mql.connect()
db.execute(f"ATTACH '{sys.argv[1]}' AS data (READ_ONLY)")
db.execute("CREATE VIEW t AS FROM data.t; CREATE VIEW lines AS FROM data.lines")
getattr(db.execute(sys.argv[2]), sys.argv[3])()
print(open("/proc/self/status").read())
"""


class Peak(NamedTuple):
    megabytes: int
    has_finished: bool


def run(_data):
    own, others = Path(__file__).parents[1], [timing.against] if timing.against else []
    header("Workload", "Rows", "Peak MB", "For the rows", *["The other's peak", "For the rows"] * len(others))
    with tempfile.TemporaryDirectory() as folder:
        paths = {size: stored(Path(folder) / f"{size}.duckdb", size) for size in (FEW_ROWS, *SIZES)}
        for name, *statement in workloads():
            if is_chosen(name):
                ours, *theirs = (measured(checkout, paths, statement) for checkout in (own, *others))
                if not ours:
                    raise SystemExit(f"{name}: the statement failed")
                for size in SIZES:
                    row(name, size, *(cell for found in (ours, *theirs) for cell in found.get(size, ("", ""))))


def stored(path, size):
    with duckdb.connect(path) as db:
        db.execute(f"CREATE TABLE t AS {cliffs.partitioned_rows_sql(size)}")
        db.execute(f"CREATE TABLE lines AS SELECT *, basket // 5 AS shop FROM ({generated.till_lines_sql(size)})")
    return path


def workloads():
    for name, text in STATEMENTS.items():
        first = TREE if "USING tree" in text else ""
        yield name, first + text.format(""), "arrow"
        yield f"{name}, in partitions of 50 rows", first + text.format("PARTITION BY shop"), "arrow"
    for way_out in ("arrow", "df", "fetchall"):
        yield f"Rules to `{way_out}()`", "MINE RULES OF item FROM lines GROUP BY basket WITH SUPPORT COUNT 10", way_out
        yield f"`PREDICT` to `{way_out}()`", f"{TREE} PREDICT FROM t USING tree", way_out


def measured(checkout, paths, statement):
    """The two cells for each size. There are none if the checkout lacks the statement."""
    if not (least := least_peak(checkout, paths[FEW_ROWS], statement, patience=None)):
        return {}
    peaks = {size: least_peak(checkout, paths[size], statement, PATIENCE) for size in SIZES}
    return {
        size: [f"{found.megabytes - less:,}{'' if found.has_finished else ' or more'}" for less in (0, least.megabytes)]
        for size, found in peaks.items()
        if found
    }


def least_peak(*arguments, **named):
    """Of two runs, since the first may compile."""
    first = peak(*arguments, **named)
    return min(first, peak(*arguments, **named)) if first and first.has_finished else first


def peak(checkout, path, statement, patience):
    """None if the statement fails."""
    command = [sys.executable, "-c", PROGRAM, path, *statement]
    # An installed package has its bytecode.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, cwd=checkout, env=environment, **pipes) as process:
        try:
            status, has_finished = process.communicate(timeout=patience)[0], True
        except subprocess.TimeoutExpired:
            status, has_finished = Path(f"/proc/{process.pid}/status").read_text(), False
            process.kill()
    found = re.search(r"VmHWM:\s*(\d+)", status)
    return found and Peak(round(int(found[1]) * 1024 / 1e6), has_finished)
