import argparse
import os
import platform
import warnings
from importlib import import_module
from pathlib import Path

import mql
from benchmarks import timing

# Real data has rows to leave out. A child process sets its filters before it can import MQL's category.
warnings.filterwarnings("ignore", category=mql.DataWarning)
os.environ.setdefault("PYTHONWARNINGS", "ignore::UserWarning:__main__,ignore::UserWarning:benchmarks.timing")

SUITES = (
    "interfaces",
    "methods",
    "cliffs",
    "map",
    "associations",
    "sequences",
    "iceberg",
    "similarity",
    "clusters",
    "trees",
    "accuracy",
    "networks",
    "outliers",
    "files",
    "startup",
    "growth",
    "memory",
    "interrupts",
    "limits",
    "scale",
    "beyond_memory",
    "spark",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time MQL beside its peers.")
parser.add_argument("data", nargs="?", type=Path, help="the folder of public data; without it, data is generated")
parser.add_argument("--only", action="append", choices=SUITES, help="run this suite alone")
parser.add_argument(
    "--match",
    default="",
    help="in the first four suites, memory, beyond_memory and spark, run only what this pattern finds",
)
parser.add_argument("--against", type=Path, help="for memory, another checkout of MQL to compare with")
arguments = parser.parse_args()
timing.chosen, timing.against = arguments.match, arguments.against

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for suite in arguments.only or SUITES:
    print(f"\n## {suite}\n")
    import_module(f"benchmarks.{suite}").run(arguments.data)
