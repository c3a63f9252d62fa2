"""MQL beside Spark MLlib, on one cluster of two executors and from the same Parquet files.

`--match` chooses among "one shard", "many shards" and "growth", or by a workload's name.
"""

import re
import tempfile
from itertools import product
from pathlib import Path
from unittest import mock

from pyspark.ml.classification import DecisionTreeClassifier, GBTClassifier
from pyspark.ml.clustering import KMeans
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.fpm import FPGrowth, PrefixSpan
from pyspark.sql import SparkSession

import mql
from benchmarks import generated
from benchmarks.timing import best_of, header, is_chosen, race, race_header, row, statement
from mql.data.spark import blocks
from mql.kernels.job import Job

AS_LISTS = "SELECT list(DISTINCT item) AS items FROM lines GROUP BY basket"
AS_SEQUENCES = """SELECT list(items ORDER BY step) AS sequence
FROM (SELECT basket, step, list(DISTINCT item) AS items FROM lines GROUP BY ALL) GROUP BY basket"""
PUBLIC_BASKETS = {"T10I4D100K.dat.gz": 10, "mushroom.dat": 407}
PUBLIC_SEQUENCES = {"SIGN.txt": 73, "LEVIATHAN.txt.gz": 59}

BASKETS, TABLE = generated.till_lines_sql, generated.labelled_rows_sql
FEATURES = [f"x{at}" for at in range(10)]
OF = f"OF {', '.join(FEATURES)}"
# For each: its data, the rows that make a shard of `SHARD_BYTES`, and the statement.
WORKLOADS = {
    "Itemsets": (BASKETS, 24_000, "MINE ITEMSETS FROM {} GROUP BY basket WITH SUPPORT 0.2%"),
    "Rules": (
        BASKETS,
        24_000,
        "MINE RULES FROM {} GROUP BY basket WITH SUPPORT 0.2% CONFIDENCE 50% HAVING len(rhs) = 1",
    ),
    "Sequences": (BASKETS, 16_000, "MINE SEQUENCES FROM {} GROUP BY basket SEQUENCE BY step WITH SUPPORT 0.2%"),
    "Tree": (TABLE, 10_000, f"MINE TREE {OF} PREDICTING y FROM {{}} WITH DEPTH 4 PRUNE NONE"),
    "Boosting": (TABLE, 10_000, f"MINE MODEL {OF} PREDICTING y FROM {{}} WITH TREES 3 DEPTH 3"),
    "k-means": (TABLE, 10_000, f"MINE CLUSTERS {OF} FROM {{}} WITH K 8"),
}
SHARD_BYTES = 2_000_000
# The timed shards are so many times that size.
TIMED_SHARDS, TIMED_SCALES = 20, (3, 20)


def run(data):
    with mql.connect() as db, tempfile.TemporaryDirectory() as folder:
        db.execute("SET spark = 'local-cluster[2,1,1500]'")
        if is_chosen("one shard"):
            in_one_shard(db, Path(folder), data)
        if names := [name for name in WORKLOADS if is_chosen(f"many shards: {name}")]:
            in_many_shards(db, Path(folder), names)
        if names := [name for name in WORKLOADS if is_chosen(f"growth: {name}")]:
            growth(db, Path(folder), names)
        db.execute("RESET spark")


def in_one_shard(db, folder, data):
    race_header()
    for name, count in PUBLIC_BASKETS.items() if data else ():
        db.execute("LOAD OR REPLACE BASKETS b FROM $path", {"path": data / "baskets" / name})
        db.execute("CREATE OR REPLACE TABLE lines AS SELECT basket, unnest(items) AS item FROM b")
        itemsets(db, folder, name.partition(".")[0], count)
    for name, count in PUBLIC_SEQUENCES.items() if data else ():
        db.execute("LOAD OR REPLACE SEQUENCES s FROM $path", {"path": data / "sequences" / name})
        db.execute("CREATE OR REPLACE TABLE lines AS SELECT id AS basket, position AS step, item FROM s")
        sequences(db, folder, name.partition(".")[0], count)
    for measure, rows in () if data else ((itemsets, 1_000_000), (sequences, 300_000)):
        db.execute(f"CREATE OR REPLACE TABLE lines AS {BASKETS(rows)}")
        measure(db, folder, f"{rows:,} generated rows", 10)
    print()


def in_many_shards(db, folder, names):
    """One run of each after a warm-up. MLlib gets its baskets and sequences ready made, and MQL a row for each item."""
    header("Workload", "Rows", "Shards", "Results", "MQL (s)", "MLlib's results", "MLlib (s)", "Ratio")
    for name, scale in product(names, TIMED_SCALES):
        generate, shard_rows, text = WORKLOADS[name]
        rows = TIMED_SHARDS * scale * shard_rows
        db.execute(f"CREATE OR REPLACE TABLE lines AS {generate(rows)}")
        path = written(db, folder, "FROM lines")
        with shards_of(scale * SHARD_BYTES):
            seconds, result = after_warm_up(db.execute, text.format(f"SPARK('{path}')"))
        if generate is BASKETS:
            path = written(db, folder, AS_SEQUENCES if name == "Sequences" else AS_LISTS)
        theirs, found = after_warm_up(by_mllib, name, path)
        row(name, rows, shards_in(result), len(result), seconds, found, theirs, theirs / seconds)
    print()


def after_warm_up(work, *arguments):
    work(*arguments)
    return best_of(lambda: work(*arguments), runs=1)


def by_mllib(name, path):
    """The number of patterns, leaves, features or clusters, under the settings of MQL's statement."""
    frame = SparkSession.active().read.parquet(path)
    if name == "Sequences":
        return len(PrefixSpan(minSupport=0.002, maxPatternLength=1000).findFrequentSequentialPatterns(frame).toArrow())
    if name in ("Itemsets", "Rules"):
        model = FPGrowth(minSupport=0.002, minConfidence=0.5).fit(frame)
        return len((model.freqItemsets if name == "Itemsets" else model.associationRules).toArrow())
    frame = VectorAssembler(inputCols=FEATURES, outputCol="features").transform(frame)
    frame = frame.selectExpr("features", "double(y) AS label")
    if name == "Tree":
        return (DecisionTreeClassifier(maxDepth=4).fit(frame).numNodes + 1) // 2
    if name == "Boosting":
        return GBTClassifier(maxIter=3, maxDepth=3).fit(frame).numFeatures
    return len(KMeans(k=8, seed=0).fit(frame).clusterCenters())


def growth(db, folder, names):
    """The data grows, and the shards keep their size. A pass is one Spark job, or two if it begins with a shuffle."""
    header("Workload", "Rows", "Shards", "Results", "Passes", "Bytes to the driver")
    for name in names:
        generate, shard_rows, text = WORKLOADS[name]
        for rows in (shards * shard_rows for shards in (4, 16, 64)):
            path = written(db, folder, generate(rows))
            with (
                shards_of(SHARD_BYTES),
                mock.patch.object(blocks, "run_jobs", wraps=blocks.run_jobs) as passes,
                mock.patch.object(blocks, "_inflated", wraps=blocks._inflated) as summaries,
            ):
                result = db.execute(text.format(f"SPARK('{path}')"))
            received = sum(call.args[0].size for call in summaries.call_args_list)
            row(name, rows, shards_in(result), len(result), passes.call_count, received)


def shards_of(size):
    """A memory_limit that made shards so small would leave DuckDB no room."""
    return mock.patch.object(Job, "capacity", size)


def shards_in(result):
    return re.search(r"([\d,]+) shards?", " ".join(step.detail for step in result.steps))[1]


def itemsets(db, folder, name, count):
    path, support = written(db, folder, AS_LISTS), share(db, count)
    seconds, found = statement(db, f"MINE ITEMSETS FROM SPARK('{path}') WITH SUPPORT COUNT {count}")

    def peer():
        return len(FPGrowth(minSupport=support).fit(SparkSession.active().read.parquet(path)).freqItemsets.toArrow())

    race(f"Itemsets: {name}, count {count}", seconds, len(found), {"FPGrowth": peer}, runs=2)


def sequences(db, folder, name, count):
    """MLlib gets its sequences ready made, and MQL a row for each item."""
    clauses = f"GROUP BY basket SEQUENCE BY step WITH SUPPORT COUNT {count}"
    text = f"MINE SEQUENCES FROM SPARK('{written(db, folder, 'FROM lines')}') {clauses}"
    seconds, found = statement(db, text)
    path, miner = written(db, folder, AS_SEQUENCES), PrefixSpan(minSupport=share(db, count), maxPatternLength=1000)

    def peer():
        return len(miner.findFrequentSequentialPatterns(SparkSession.active().read.parquet(path)).toArrow())

    race(f"Sequences: {name}, count {count}", seconds, len(found), {"PrefixSpan": peer}, runs=2)


def written(db, folder, query):
    """Two files, so that both executors have a part."""
    path = Path(tempfile.mkdtemp(dir=folder))
    db.execute(f"CREATE OR REPLACE TABLE whole AS {query}")
    for half in range(2):
        db.execute(
            f"COPY (FROM whole WHERE 2 * rowid // (SELECT count(*) FROM whole) = {half}) TO '{path}/{half}.parquet'"
        )
    return str(path)


def share(db, count):
    """MLlib rounds its threshold up."""
    return (count - 0.5) / db.execute("SELECT count(DISTINCT basket) FROM lines").fetchall()[0][0]
