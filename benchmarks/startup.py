"""Whole processes: a warm start, and the first run of each statement with nothing compiled."""

import compileall
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import pexpect

import mql
from benchmarks.timing import best_of, header, row

DATA = Path(__file__).parent.parent / "examples/data"
PURCHASES = "FROM 'purchases.csv' GROUP BY transid"
TEXTBOOK = f"MINE RULES {PURCHASES} WITH SUPPORT 0.7 CONFIDENCE 0.8"
COLD = {
    "MINE ITEMSETS": f"MINE ITEMSETS {PURCHASES} WITH SUPPORT 0.5",
    "MINE RULES": TEXTBOOK,
    "MINE RULES with every option": f"MINE NONREDUNDANT RULES {PURCHASES} WITH SUPPORT 0.5 SIGNIFICANCE 0.5 "
    "HAVING rhs = ['juice']",
    "FIND, by index": "FIND DISTINCT SUBSEQUENCES FROM (SELECT range(9)) NEAR [1, 2] WITH NORMALIZE USING INDEX LIMIT 2",
    "FIND, in channels": "FIND SUBSEQUENCES FROM (SELECT [range(99), range(99)]) NEAR [[1, 2], [2, 1]] LIMIT 2",
    "FIND, NEAR EACH": "FIND DISTINCT SUBSEQUENCES FROM (SELECT range(9)) NEAR EACH (SELECT [1, 2]) WITH TOP 2",
    "MINE CLUSTERS": "MINE CLUSTERS FROM 'insurance.csv'",
    "MINE CLUSTERS by BIRCH, with K": "MINE CLUSTERS FROM 'insurance.csv' USING BIRCH WITH K 2 MAXCLUSTERS 3",
    "MINE TREE": "MINE TREE PREDICTING highrisk FROM 'insurance.csv'",
    "MINE RULES PREDICTING": "MINE RULES PREDICTING highrisk FROM 'insurance.csv'",
    "MINE MODEL": "MINE MODEL PREDICTING salary FROM 'customers.csv'",
}


def launch(*command, **environment):
    subprocess.run(command, cwd=DATA, env=os.environ | environment, check=True, capture_output=True)


def seconds_to_prompt(command):
    with tempfile.TemporaryDirectory() as state:
        start = time.perf_counter()
        with pexpect.spawn(str(command), env=os.environ | {"TERM": "xterm", "XDG_STATE_HOME": state}) as child:
            child.expect("mql>")
            return time.perf_counter() - start


def run(_data):
    # Both sides get the bytecode that an ordinary installation has.
    for folder in (sysconfig.get_path("purelib"), Path(mql.__file__).parent):
        compileall.compile_dir(folder, quiet=2)
    command = Path(sys.executable).with_name("mql")
    launch(command, "-c", TEXTBOOK)
    imports, _ = best_of(lambda: launch(sys.executable, "-c", "import duckdb, numba, pyarrow"), runs=10)
    header("Process", "Seconds", "Times the imports")
    row("`import duckdb, numba, pyarrow`", imports, 1)
    for name, text in (("The textbook `MINE RULES`", TEXTBOOK), ("`SELECT 1`", "SELECT 1")):
        seconds, _ = best_of(lambda text=text: launch(command, "-c", text), runs=10)
        row(name, seconds, seconds / imports)
    seconds = min(seconds_to_prompt(command) for _ in range(10))
    row("The REPL's first prompt", seconds, seconds / imports)
    for name, text in COLD.items():
        with tempfile.TemporaryDirectory() as cache:
            seconds, _ = best_of(lambda text=text: launch(command, "-c", text, NUMBA_CACHE_DIR=cache), runs=1)
        row(f"{name}, nothing compiled", seconds, "")
