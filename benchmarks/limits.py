"""Input at each limit of docs/limits.md, and past it, in a process with caps on its memory and time."""

import subprocess
import sys
import tempfile
from pathlib import Path

import xlsxwriter

from benchmarks.timing import header, row

MEMORY, SECONDS = 8 << 30, 120
PROGRAM = f"""
import resource, sys, time, mql
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY}, {MEMORY}))
db = mql.connect()
db.execute("CREATE TABLE t AS SELECT [1, 2] AS items")
start = time.perf_counter()
try:
    db.execute(sys.stdin.read())
    outcome = "runs"
except mql.Error as error:
    outcome = error.message.splitlines()[0][:90]
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(outcome, time.perf_counter() - start, int(peak.split()[1]) * 1024 // 10**6, sep="\\n")
"""
MINE = "MINE ITEMSETS FROM {} WITH SUPPORT 1"


def nested(outer, times, core):
    for _ in range(times):
        core = outer.format(core)
    return core


def chain_of_ctes(count):
    links = "".join(f", c{at} AS (FROM c{at - 1})" for at in range(1, count))
    return f"WITH c0 AS (FROM t){links} {MINE.format(f'c{count - 1}')}"


def text_file(folder, text, kind="TABLE"):
    (folder / "f.csv").write_text(text)
    return f"LOAD {kind} f FROM 'f.csv'"


def wide_file(folder, columns):
    lines = [[f"c{at}" for at in range(columns)], *([str(at + line) for at in range(columns)] for line in range(100))]
    return text_file(folder, "".join(",".join(line) + "\n" for line in lines))


def wide_arff(folder, attributes):
    header = "".join(f"@attribute g{at} numeric\n" for at in range(attributes))
    lines = (",".join(str(at + line) for at in range(attributes)) + "\n" for line in range(100))
    return text_file(folder, f"@relation genes\n{header}@data\n{''.join(lines)}")


def sparse_sheet(folder, rows):
    """A table of two rows, and a stray value far below it."""
    with xlsxwriter.Workbook(folder / "f.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, [f"c{at}" for at in range(100)])
        sheet.write_row(1, 0, range(100))
        sheet.write(rows - 1, 0, 1)
    return "LOAD TABLE f FROM 'f.xlsx'"


def variables(count):
    return f"MINE NETWORK FROM (SELECT {', '.join(f'hash(i, {at}) % 2 AS v{at}' for at in range(count))} FROM range(500) r(i))"


# Each gives a statement for a size: the limit itself, or one past it.
LIMITS = {
    "Characters of a statement": (10_000_000, lambda _, n: "SELECT length('".ljust(n - 2, "x") + "')"),
    "Values in a list, near the most words": (499_990, lambda _, n: f"FIND SEQUENCES FROM t NEAR [{'1,' * n}1] LIMIT 1"),
    "Brackets": (100, lambda _, n: nested("FROM ({})", n, MINE.format("t"))),
    "Statements inside one another": (20, lambda _, n: nested("MINE ITEMSETS OF items FROM ({}) WITH SUPPORT COUNT 1", n - 1, MINE.format("t"))),
    "A chain of CTEs": (990, lambda _, n: chain_of_ctes(n)),
    "Depth of an expression": (990, lambda _, n: f"{MINE.format('t')} HAVING count{' + 0' * n} > 0"),
    "Patterns: the items of one basket": (23, lambda _, n: MINE.format(f"(SELECT range({n})::INTEGER[])")),
    "Classes": (1_000, lambda _, n: f"MINE TREE PREDICTING CLASS y OF i FROM (SELECT i, i % {n} AS y FROM range(5000) r(i)) WITH DEPTH 20"),
    "Variables of a network": (200, lambda _, n: variables(n)),
    "Parents": (30, lambda _, n: f"{variables(40)} WITH MAXPARENTS {n}"),
    "Rows of a hierarchical clustering": (20_000, lambda _, n: f"MINE CLUSTERS OF sin(i) FROM range({n}) r(i) USING HIERARCHICAL WITH K 2 LINKAGE AVERAGE"),
    "Characters of a line": (2_000_000, lambda folder, n: text_file(folder, "ab," * (n // 3) + "c" * (n % 3) + "\n", "BASKETS")),
    "Columns of a text file": (2_000, wide_file),
    "Attributes of an ARFF file": (60_000, wide_arff),
    "Cells of a sheet: rows of 100": (1_000_000, sparse_sheet),
    "Rows written to a sheet": (1_048_575, lambda _, n: f"COPY (FROM range({n})) TO 'out.xlsx'"),
}  # fmt: skip


def run(_data):
    header("Limit", "Size", "At it", "Seconds", "Peak MB", "Past it", "Seconds", "Peak MB")
    for name, (size, statement) in LIMITS.items():
        row(name, size, *attempt(statement, size), *attempt(statement, size + size // 50 + 1))


def attempt(statement, size):
    with tempfile.TemporaryDirectory() as folder:
        return under_caps(statement(Path(folder), size), folder)


def under_caps(text, folder, seconds=SECONDS):
    """In a new process: "runs" or the start of the error, the time, and the peak memory in MB."""
    try:
        command = [sys.executable, "-c", PROGRAM]
        child = subprocess.run(command, input=text, cwd=folder, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return "too slow", float(seconds), ""
    if child.returncode:
        return f"crashed: {child.stderr[-60:]!r}", "", ""
    outcome, seconds, peak = child.stdout.splitlines()[-3:]
    return outcome, float(seconds), int(peak)
