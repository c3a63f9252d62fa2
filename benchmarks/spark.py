"""Itemsets and sequences beside Spark MLlib, on one cluster of two executors and from the same Parquet files."""

import re
import tempfile
from pathlib import Path

from pyspark.ml.fpm import FPGrowth, PrefixSpan
from pyspark.sql import SparkSession

import mql
from benchmarks import generated
from benchmarks.timing import race, race_header, statement

AS_LISTS = "SELECT list(DISTINCT item) AS items FROM lines GROUP BY basket"
AS_SEQUENCES = """SELECT list(items ORDER BY step) AS sequence
FROM (SELECT basket, step, list(DISTINCT item) AS items FROM lines GROUP BY ALL) GROUP BY basket"""
PUBLIC_BASKETS = {"T10I4D100K.dat.gz": 10, "mushroom.dat": 407}
PUBLIC_SEQUENCES = {"SIGN.txt": 73, "LEVIATHAN.txt.gz": 59}


def run(data):
    with mql.connect() as db, tempfile.TemporaryDirectory() as folder:
        db.execute("SET spark = 'local-cluster[2,1,1500]'")
        race_header()
        for name, count in PUBLIC_BASKETS.items() if data else ():
            db.execute("LOAD OR REPLACE BASKETS b FROM $path", {"path": data / "baskets" / name})
            db.execute("CREATE OR REPLACE TABLE lines AS SELECT basket, unnest(items) AS item FROM b")
            itemsets(db, Path(folder), name.partition(".")[0], count)
        for name, count in PUBLIC_SEQUENCES.items() if data else ():
            db.execute("LOAD OR REPLACE SEQUENCES s FROM $path", {"path": data / "sequences" / name})
            db.execute("CREATE OR REPLACE TABLE lines AS SELECT id AS basket, position AS step, item FROM s")
            sequences(db, Path(folder), name.partition(".")[0], count)
        for measure, rows in () if data else ((itemsets, 1_000_000), (sequences, 300_000)):
            db.execute(f"CREATE OR REPLACE TABLE lines AS {generated.till_lines_sql(rows)}")
            measure(db, Path(folder), f"{rows:,} generated rows", 10)
        in_many_shards(db, Path(folder))
        db.execute("RESET spark")


def in_many_shards(db, folder):
    """A low memory_limit makes the shards small."""
    for measure, rows, count in ((itemsets, 2_000_000, 400), (sequences, 1_000_000, 200)):
        db.execute(f"CREATE OR REPLACE TABLE lines AS {generated.till_lines_sql(rows)}")
        measure(db, folder, f"{rows:,} generated rows", count, limit="20MB")


def mined(db, text, limit):
    """The best time, the result, and words for the shards."""
    db.execute(f"SET memory_limit = '{limit}'" if limit else "RESET memory_limit")
    seconds, found = statement(db, text)
    shards = re.search(r"[\d,]+ shards?", db.execute(text).steps[0].detail)[0]
    db.execute("RESET memory_limit")
    return seconds, found, shards


def itemsets(db, folder, name, count, limit=None):
    path, support = written(db, folder, AS_LISTS), share(db, count)
    seconds, found, shards = mined(db, f"MINE ITEMSETS FROM SPARK('{path}') WITH SUPPORT COUNT {count}", limit)

    def peer():
        return len(FPGrowth(minSupport=support).fit(SparkSession.active().read.parquet(path)).freqItemsets.toArrow())

    race(f"Itemsets: {name}, count {count}, {shards}", seconds, len(found), {"FPGrowth": peer}, runs=2)


def sequences(db, folder, name, count, limit=None):
    """MLlib gets its sequences ready made, and MQL a row for each item."""
    clauses = f"GROUP BY basket SEQUENCE BY step WITH SUPPORT COUNT {count}"
    text = f"MINE SEQUENCES FROM SPARK('{written(db, folder, 'FROM lines')}') {clauses}"
    seconds, found, shards = mined(db, text, limit)
    path, miner = written(db, folder, AS_SEQUENCES), PrefixSpan(minSupport=share(db, count), maxPatternLength=1000)

    def peer():
        return len(miner.findFrequentSequentialPatterns(SparkSession.active().read.parquet(path)).toArrow())

    race(f"Sequences: {name}, count {count}, {shards}", seconds, len(found), {"PrefixSpan": peer}, runs=2)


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
