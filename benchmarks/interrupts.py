"""How long each operator takes to answer Ctrl-C at a few moments, and the longest that it could not have heard it."""

import os
import signal
import tempfile
import threading
import time
from contextlib import contextmanager
from itertools import pairwise

import mql
from benchmarks import generated
from benchmarks.timing import header, row

MOMENTS = (0.15, 0.6, 2.0, 8.0)
TICK = 0.02
TABLES = f"""
CREATE TABLE till AS {generated.till_lines_sql(10_000_000)};
CREATE TABLE wide AS {generated.labelled_rows_sql(2_000_000)};
CREATE TABLE few AS FROM wide LIMIT 100000;
CREATE MODEL neighbours AS MINE MODEL PREDICTING y FROM few USING NEAREST NEIGHBORS;
CREATE MODEL tree AS MINE TREE PREDICTING y FROM few;
CREATE MODEL rules AS MINE RULES FROM till GROUP BY basket WITH SUPPORT 0.1%;
COPY (SELECT string_agg(item, ' ') FROM till GROUP BY basket) TO $baskets (HEADER false);
COPY (FROM wide LIMIT 300000) TO $sheet;
COPY wide TO $text"""
STATEMENTS = [
    "MINE CLOSED ITEMSETS FROM till GROUP BY basket WITH SUPPORT COUNT 5",
    "MINE RULES FROM till GROUP BY basket WITH SUPPORT COUNT 20 MEASURE step",
    "MINE RULES FROM till GROUP BY basket USING APRIORI WITH SUPPORT 0.1%",
    "MINE SEQUENCES FROM till GROUP BY basket SEQUENCE BY step WITH SUPPORT COUNT 20 MAXGAP 2",
    "FIND CONFOUNDERS FOR [1] => [2] FROM till GROUP BY basket",
    "MINE PAIRS FROM till GROUP BY basket AMONG SIZE, basket % 1000 WITH SUPPORT 0.2%",
    "MINE DIFFERENCES FOR basket % 2 = 0 FROM till GROUP BY basket MEASURE step WITH SUPPORT COUNT 20",
    "MINE ICEBERG item, step, basket % 99, count(*) FROM till GROUP BY CUBE (1, 2, 3) HAVING count(*) > 999 USING BUC",
    "MINE TREE PREDICTING y FROM wide",
    "MINE RULES PREDICTING y FROM wide WITH SUPPORT 1% CONFIDENCE 80%",
    "MINE MODEL PREDICTING y FROM wide",
    "MINE MODEL PREDICTING y FROM wide USING LINEAR",
    "MINE MODEL PREDICTING y FROM wide USING NEURAL NETWORK",
    "MINE MODEL PREDICTING y FROM wide USING NAIVE BAYES",
    "MINE MODEL PREDICTING y FROM wide PARTITION BY rowid // 50 USING BOOSTING",
    "MINE RULES PREDICTING y FROM wide PARTITION BY rowid // 4000",
    "EVALUATE (MINE TREE PREDICTING y FROM wide PARTITION BY rowid // 50)",
    "EVALUATE FROM few USING neighbours",
    "MINE FEATURES PREDICTING y FROM wide",
    "MINE OUTLIERS FROM wide",
    "MINE OUTLIERS FROM wide USING MAD WITH REASONS 3",
    "MINE NETWORK FROM wide",
    "MINE CLUSTERS FROM wide WITH K 20",
    "MINE CLUSTERS FROM wide USING BIRCH",
    "MINE CLUSTERS FROM (FROM few LIMIT 15000) USING HIERARCHICAL",
    "MINE CLUSTERS FROM few USING HDBSCAN",
    "FIND SUBSEQUENCES OF x0 FROM wide SEQUENCE BY rowid NEAR range(100) WITH NORMALIZE WARP 10% LIMIT 5",
    "FIND DISCORDS OF x0 FROM wide SEQUENCE BY rowid WITH LENGTH 100 NORMALIZE LIMIT 5",
    "FIND SEQUENCES OF x0, x1, x2 FROM wide NEAR EACH (SELECT [x0, x1, x2] FROM few) WITH TOP 1",
    "CREATE OR REPLACE SERIES s OF item FROM till GROUP BY basket SEQUENCE BY rowid",
    "LOAD OR REPLACE TABLE again FROM $text",
    "LOAD OR REPLACE BASKETS again FROM $baskets",
    "LOAD OR REPLACE TABLE again FROM $sheet",
    "COPY (FROM wide LIMIT 1000000) TO $workbook",
    "PREDICT FROM wide USING tree",
    "PREDICT FROM till GROUP BY basket USING rules",
    "PLOT MINE RULES FROM till GROUP BY basket WITH SUPPORT COUNT 50 TO $picture",
    "SET memory_limit = '1GB'; MINE SEQUENCES FROM till GROUP BY basket SEQUENCE BY step WITH SUPPORT 0.1%",
    "SET memory_limit = '1GB'; MINE TREE PREDICTING y FROM wide",
    "SET memory_limit = '200MB'; MINE MODEL PREDICTING y FROM wide",
]


def run(_data):
    header("Statement", "Slowest answer (s)", "Longest deaf (s)")
    with tempfile.TemporaryDirectory() as folder, mql.connect() as db:
        files = ("text.csv", "baskets.txt", "sheet.xlsx", "workbook.xlsx", "picture.png")
        paths = {name.partition(".")[0]: f"{folder}/{name}" for name in files}
        db.execute(TABLES, paths)
        for text in STATEMENTS:
            with ticking() as ticks:
                slowest = max(answer_time(db, text, paths, delay) for delay in MOMENTS)
            row(f"`{text[:44]}`", slowest, max(later - earlier for earlier, later in pairwise(ticks)))


@contextmanager
def ticking():
    """The times at which Python handled a signal that is sent all the time."""
    ticks = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: ticks.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, TICK, TICK)
    yield ticks
    signal.setitimer(signal.ITIMER_REAL, 0)


def answer_time(db, text, parameters, delay):
    timer, start = threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]), time.perf_counter()
    try:
        timer.start()
        db.execute(text, parameters)
        timer.cancel()
    except KeyboardInterrupt:
        return time.perf_counter() - start - delay
    return max(time.perf_counter() - start - delay, 0.0)
