"""Running one statement in memory, in shards on disk, and on Spark."""

import shutil
from contextlib import contextmanager
from unittest import mock

import pyarrow.parquet as pq
import pytest

import mql
from mql.kernels.job import Job

MASTER = "local-cluster[2,1,1500]"


@contextmanager
def little_capacity(size):
    """Blocks of so many bytes of working memory, without the tight memory_limit that DuckDB could not work in."""
    with mock.patch.object(Job, "capacity", size):
        yield


def plan_of(db, statement):
    return "\n".join(db.execute(f"EXPLAIN ANALYZE {statement}").arrow()["detail"].to_pylist())


def outcome(db, statement):
    result = db.execute(statement)
    return result.arrow().schema, result.fetchall(), result.notes


@pytest.fixture(scope="session")
def spark():
    """A cluster with two executor processes, on loopback."""
    pyspark = pytest.importorskip("pyspark.sql", reason="Spark is not installed: uv sync --extra spark")
    if not shutil.which("java"):
        pytest.skip("Spark needs Java 17")
    with mql.connect() as db:
        db.execute(f"SET spark = '{MASTER}'")
        yield pyspark.SparkSession.active()
        db.execute("RESET spark")


@pytest.fixture
def twice(db, spark, tmp_path):
    """Gives a query's rows two names: `here` in DuckDB, and `there` on Spark, in several files."""

    def make(query, files=3):
        rows, folder = db.execute(query).arrow(), tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        step = -(-max(len(rows), 1) // files)
        for number in range(files):
            pq.write_table(rows.slice(number * step, step), folder / f"{number}.parquet")
        db.register("here", rows)
        frames = [spark.read.parquet(str(path)) for path in sorted(folder.iterdir())]
        while len(frames) > 1:
            frames[-2:] = [frames[-2].union(frames[-1])]
        db.register("there", frames[0])

    return make
