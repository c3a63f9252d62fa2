import argparse
import os
import platform
from importlib import import_module
from pathlib import Path

SUITES = (
    "associations",
    "sequences",
    "iceberg",
    "similarity",
    "clusters",
    "trees",
    "networks",
    "files",
    "startup",
    "growth",
    "interrupts",
    "limits",
    "scale",
    "spark",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time MQL beside its peers.")
parser.add_argument("data", nargs="?", type=Path, help="the folder of public data; without it, data is generated")
parser.add_argument("--only", action="append", choices=SUITES, help="run this suite alone")
arguments = parser.parse_args()

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for suite in arguments.only or SUITES:
    print(f"\n## {suite}\n")
    import_module(f"benchmarks.{suite}").run(arguments.data)
