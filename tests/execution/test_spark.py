"""What all statements share on Spark: sources, refusals, what reaches the driver, failures and the session."""

import os
import re
import signal
import sys
import threading
import time
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from unittest import mock

import pytest

import mql
from mql.execution.dataset import Dataset
from tests.families.associations.test_shards import SALES
from tests.families.associations.test_spark import RULES, assert_same
from tests.support.scale import MASTER, little_capacity, plan_of

ENDLESS = "range(1000000000000)"


def test_row_expressions_mean_what_they_mean_in_duckdb(db, twice):
    twice(f"SELECT *, day::TIMESTAMPTZ + INTERVAL 20 HOUR AS seen FROM ({SALES})")
    db.execute("SET TimeZone = 'Asia/Tokyo'; SET VARIABLE shift = 3; CREATE MACRO twice(x) AS 2 * x")
    items = "-id // 7 % 3, dayofweek(day), concat(item, NULL), item[-1], hour(seen), twice(shop) + getvariable('shift')"
    assert assert_same(db, f"MINE ITEMSETS OF {items} FROM t WHERE t.price::INT != 1 GROUP BY id LIMIT 200")


def test_a_table_a_path_and_a_query(db, spark, folder):
    db.execute(
        f"CREATE TABLE t AS {SALES}; COPY t TO 'a[1].parquet'; COPY (SELECT id, '00' || shop AS item FROM t) TO 'b.csv'"
    )
    spark.read.parquet(str(folder / "a?1?.parquet")).createOrReplaceTempView("sales")
    expected = db.execute(RULES).fetchall()
    for source in ("sales", "a[1].parquet", "SELECT id, item FROM sales;"):
        assert db.execute(RULES.replace("FROM t", "FROM SPARK($s)"), {"s": source}).fetchall() == expected
    assert db.execute("MINE ITEMSETS FROM SPARK('b.csv') GROUP BY id LIMIT 1").fetchall()[0][0][0].startswith("00")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("SELECT count(*) FROM there", "does not collect"),
        ("CREATE TABLE copy AS FROM SPARK('SELECT 1')", "does not collect"),
        ("WITH c AS (FROM there) MINE RULES FROM c GROUP BY id LIMIT 1", "does not collect"),
        ("MINE OUTLIERS OF price FROM there", "does not collect"),
        ("MINE NETWORK FROM there GROUP BY id", "does not collect"),
        ("MINE RULES FROM there GROUP BY id WITH SAMPLE 10% LIMIT 1", "does not collect"),
        ("MINE RULES FROM there LIMIT 1", "read as wide"),
        ("MINE RULES FROM there WHERE id IN (SELECT id FROM here) GROUP BY id LIMIT 1", "only the Spark table"),
        ("MINE RULES FROM there WHERE price > (SELECT avg(price) FROM there) GROUP BY id LIMIT 1", "one row"),
        ("MINE RULES OF lag(item) OVER () FROM there GROUP BY id LIMIT 1", "one row"),
        ("MINE RULES FROM (FROM there LIMIT 5) GROUP BY id LIMIT 1", "one row"),
        ("CREATE VIEW v AS FROM SPARK('SELECT 1')", "a view cannot read from Spark"),
        ("MINE RULES FROM SPARK('nowhere') LIMIT 1", "`nowhere` cannot be found"),
        ("MINE RULES FROM SPARK('SELECT 1; DROP VIEW sales') LIMIT 1", "Syntax error"),
        ("MINE RULES OF item::INT FROM there GROUP BY id LIMIT 1", "Could not convert"),
        ("SET max_patterns = 5; MINE RULES FROM there GROUP BY id WITH SUPPORT 1%", "max_patterns"),
    ],
)
def test_refusals(db, twice, statement, message):
    twice(SALES, files=1)
    with pytest.raises(mql.Error, match=message):
        db.execute(statement)
    assert db.execute("SELECT 1").fetchall() == [(1,)]


def test_a_name_can_be_given_to_a_local_frame_again(db, twice):
    twice(SALES, files=1)
    db.register("there", db.execute("FROM here"))
    assert "Spark" not in plan_of(db, RULES.replace("FROM t", "FROM there"))


@pytest.fixture
def received():
    """All that reaches the driver."""
    from mql.data.spark.blocks import BlockFrame

    received, summaries = [], BlockFrame.summaries

    def watched(*arguments):
        received.extend(found := summaries(*arguments))
        return found

    with mock.patch.object(BlockFrame, "summaries", watched):
        yield received


def test_the_driver_does_not_get_a_vocabulary_for_each_shard(db, spark, received):
    db.register(
        "t", spark.range(0, 200_000, 1, 2).selectExpr("id div 2 AS id", "repeat(string(id % 1000 + 1000), 25) AS item")
    )
    with little_capacity(1e7):
        assert re.search(r"in \d\d shards", plan_of(db, "FIND BASKETS MATCHING ['none'] FROM t GROUP BY id"))
    assert 1 <= sum(len(summary) > 90_000 for summary in received) <= 2 * spark.sparkContext.defaultParallelism


def test_only_summaries_reach_the_driver_and_nothing_stays_behind(db, spark, received):
    db.register("t", spark.range(1_000_000).selectExpr("id div 5 AS id", "abs(hash(id)) % 10 AS item"))
    with little_capacity(2e7):
        assert len(db.execute(RULES)) > 50
    assert 0 < sum(map(len, received)) < 50_000
    assert not spark.sparkContext._jsc.getPersistentRDDs()


def test_tasks_that_fail_are_tried_again(db, twice, tmp_path):
    from mql.execution import spark as remote

    task, log = remote._Executor.task, str(tmp_path / "failures")

    def flaky(executor, steps):
        run = task(executor, steps)

        def once_in_vain(shards):
            from pyspark import TaskContext

            yield from run(shards)
            if (TaskContext.get().attemptNumber(), TaskContext.get().partitionId()) == (0, 0):
                with open(log, "a") as failures:
                    failures.write("x")
                raise OSError("the executor's disk has failed")

        return once_in_vain

    twice(SALES)
    with (
        little_capacity(40_000),
        mock.patch.object(Dataset, "can_coalesce", lambda *_: False),
        mock.patch.object(remote._Executor, "task", flaky),
    ):
        assert assert_same(db, RULES)
    assert os.path.getsize(log) >= 5


def wait_until(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.1)
    return False


@pytest.fixture
def active_jobs(spark):
    """A job that a failing test leaves behind would hold the cores, and hang all later tests."""
    active = spark.sparkContext.statusTracker().getActiveJobsIds
    assert wait_until(lambda: not active())
    yield active
    spark.sparkContext.cancelAllJobs()


@pytest.mark.parametrize("how", ["Ctrl-C", "cancel"])
def test_interrupting_cancels_the_job(db, active_jobs, how):
    def interrupt():
        wait_until(lambda: (progress := db.progress()) and progress.stage == "reading rows on Spark" and active_jobs())
        db.cancel() if how == "cancel" else os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(mql.Error if how == "cancel" else KeyboardInterrupt):
        db.execute(f"MINE RULES FROM SPARK('SELECT id, id AS item FROM {ENDLESS}') WHERE id < 0 GROUP BY id LIMIT 1")
    assert wait_until(lambda: not active_jobs())
    assert len(db.execute("MINE ITEMSETS FROM SPARK('SELECT array(1, 2) AS items') LIMIT 5")) == 3


def test_a_job_is_cancelled_though_it_starts_late_and_its_progress_cannot_be_had(spark, active_jobs):
    from mql.data.spark import session as calls

    def check_cancelled(_):
        if asking.called:
            raise KeyboardInterrupt

    has_given_up, failures = threading.Event(), []

    def late():
        has_given_up.wait()
        try:
            spark.sql(f"SELECT max(xxhash64(id)) FROM {ENDLESS}").collect()
        except Exception as error:
            failures.append(str(error))

    with mock.patch.object(calls, "_fraction", side_effect=ConnectionError) as asking, pytest.raises(KeyboardInterrupt):
        calls.run_jobs(spark, late, check_cancelled)
    has_given_up.set()
    assert wait_until(lambda: failures)
    assert "cancelled" in failures[0]
    assert wait_until(lambda: not active_jobs())


def test_the_thread_that_takes_ctrl_c_never_talks_to_java(db, spark):
    from py4j.java_gateway import GatewayClient

    frame, send, talkers = (
        spark.sql("SELECT id div 4 AS id, id % 7 AS item FROM range(4000)"),
        GatewayClient.send_command,
        set(),
    )

    def noted(*arguments, **options):
        talkers.add(threading.current_thread())
        return send(*arguments, **options)

    with little_capacity(80_000), mock.patch.object(GatewayClient, "send_command", noted):
        db.execute(f"SET spark = '{MASTER}'")
        db.register("t", frame)
        db.execute(f"{RULES}; MINE ITEMSETS FROM SPARK('SELECT array(1, 2) AS items') LIMIT 5")
    assert talkers
    assert threading.current_thread() not in talkers


def test_a_local_cluster_is_for_this_machine_alone(db, spark):
    db.execute(f"SET spark = '{MASTER}'")
    assert spark.active() is spark
    assert spark.sparkContext.uiWebUrl is None
    assert spark.conf.get("spark.driver.bindAddress") == "127.0.0.1"


def test_a_session_of_spark_connect_is_refused(db, spark):
    from pyspark.errors import PySparkAttributeError

    refusal = PySparkAttributeError(
        errorClass="JVM_ATTRIBUTE_NOT_SUPPORTED", messageParameters={"attr_name": "sparkContext"}
    )

    class Remote:
        @property
        def sparkContext(self):  # noqa: N802
            raise refusal

    with mock.patch.object(type(spark), "active", Remote), pytest.raises(mql.Error, match="through Spark Connect"):
        db.execute(f"SET spark = '{MASTER}'")


def test_the_sandbox_refuses_spark(spark):
    with mql.connect(sandbox=True) as db:
        for attempt in (
            lambda: db.execute(f"SET spark = '{MASTER}'"),
            lambda: db.execute("MINE RULES FROM SPARK('t') LIMIT 1"),
            lambda: db.register("t", spark.range(1)),
        ):
            with pytest.raises(mql.Error, match="sandbox does not allow Spark"):
                attempt()


@pytest.mark.parametrize("found", [None, module_from_spec(ModuleSpec("pyspark", None, is_package=True))])
def test_without_the_extra_or_with_a_mere_folder_of_that_name(db, found):
    with mock.patch.dict(sys.modules, {"pyspark": found}):
        for statement in ("SET spark = 'local[1]'", "MINE RULES FROM SPARK('t') LIMIT 1"):
            with pytest.raises(mql.Error, match="--extra spark"):
                db.execute(statement)
        assert "spark = local[1]" in db.execute("EXPLAIN SET spark = 'local[1]'").arrow()["detail"].to_pylist()


def test_every_shard_on_spark_has_the_statement_s_clock(db, twice):
    twice("SELECT i AS id FROM range(30) r(i)")
    found = db.execute(
        "SELECT items[1] = now()::VARCHAR, count FROM (MINE ITEMSETS OF now()::VARCHAR FROM there GROUP BY id LIMIT 5)"
    )
    assert found.fetchall() == [(True, 30)]
