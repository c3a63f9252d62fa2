"""The process's one Spark session."""

import atexit
import logging
import os
import re
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import pyspark
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from mql.data.stop import TICK, awaited, started
from mql.errors import Error
from mql.wording import shortened

Outcome = TypeVar("Outcome")
# Is told the share that is done, and raises to give up.
CheckCancelled = Callable[[float], None]

_FAILURES = PySparkException, Py4JError, ConnectionError
_SECONDS_TO_CANCEL = 0.7


def call(work: Callable[[], Outcome], check_cancelled: CheckCancelled = lambda _: None) -> Outcome:
    """For work that starts no job. If the caller gives up, it runs to its end unheard."""
    with _translated():
        return awaited(started(work), lambda: check_cancelled(0))


def run_jobs(session: Any, work: Callable[[], Outcome], check_cancelled: CheckCancelled) -> Outcome:
    """If the caller gives up, the work's jobs are cancelled, and so are any that it starts later."""
    group, fraction, given_up, ended = f"mql-{uuid.uuid4().hex}", 0.0, threading.Event(), threading.Event()

    def in_group() -> Outcome:
        try:
            session.sparkContext.setJobGroup(group, "MQL", interruptOnCancel=True)
            return work()
        finally:
            ended.set()

    def supervise() -> Outcome:
        nonlocal fraction
        future = started(in_group)
        while not ended.wait(TICK):
            with suppress(*_FAILURES):  # If Spark has gone, the work will say so.
                if given_up.is_set():
                    session.sparkContext.cancelJobGroup(group)
                else:
                    fraction = _fraction(session, group)
        return future.result()

    try:
        return call(supervise, lambda _: check_cancelled(fraction))
    finally:
        given_up.set()
        ended.wait(_SECONDS_TO_CANCEL)  # So that no task is still storing rows when the caller releases them.


def _fraction(session: Any, group: str) -> float:
    tracker = session.sparkContext.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
    stages = list(filter(None, (tracker.getStageInfo(stage) for job in jobs for stage in job.stageIds)))
    return sum(stage.numCompletedTasks for stage in stages) / max(sum(stage.numTasks for stage in stages), 1)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        text = str(error)
        if "JAVA_GATEWAY_EXITED" in text:
            raise Error(
                "Spark could not start Java", "install Java 17 or later, or set JAVA_HOME", code="external"
            ) from None
        if "No module named 'mql'" in text:
            raise Error(
                "the executors lack MQL", "install the same version of mql-mining for their Python", code="external"
            ) from None
        if "JVM_ATTRIBUTE_NOT_SUPPORTED" in text:
            raise Error(
                "MQL does not work through Spark Connect", "give it a session with a master", code="unsupported"
            ) from None
        if "spark.driver.maxResultSize" in text:
            hint = "ask for fewer rows or patterns, or raise that setting in Spark's configuration"
            raise Error("the result is larger than spark.driver.maxResultSize", hint, code="limit") from None
        if "PATH_ALREADY_EXISTS" in text:
            raise Error("the path already exists", "name a new folder", code="already_exists") from None
        causes = re.findall(r"^(?:: |Caused by: )?[\w.$]*(?:Exception|Error): (.+)", text, re.M)
        cause = causes[-1] if causes else text.strip().partition("\n")[0]
        hint = "check the source in Spark itself, and that the cluster is up; SET spark connects again"
        raise Error(f"Spark: {shortened(cause, 400)}", hint, code="external") from None


_APPLICATION = "MQL"
_QUIET = {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"}
# Blocks pass to Python about one at a time. Java would copy a large batch again and again as it grew.
_SMALL_BATCHES = {"spark.sql.execution.arrow.maxBytesPerBatch": str(1 << 22)}
# A cluster on this machine is for this machine's user alone.
_LOOPBACK = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}

# Only Arrow passes between MQL and Spark, never pandas.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)


def running() -> Any:
    """The session, whether MQL or the program around it has started it; or None."""
    return call(_active)


def connect(master: str, check_cancelled: CheckCancelled) -> None:
    def change() -> None:
        if (session := _active()) and session.sparkContext.master != master:
            if not _is_ours(session):
                message = f"this program already runs Spark on {session.sparkContext.master}, and can have only one"
                raise Error(message, "stop its session first, or leave out SET spark to use it")
            session.stop()
        if not _active():
            _start(master)

    call(change, check_cancelled)


def disconnect() -> None:
    call(_stop)


def _active() -> Any:
    with suppress(PySparkException):
        return SparkSession.active()


def _is_ours(session: Any) -> bool:
    return bool(session.sparkContext.appName == _APPLICATION)


def _start(master: str) -> None:
    is_local = master.startswith("local")
    if is_local:  # Spark reads these only from the environment, and its workers inherit them.
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        for jar in Path(pyspark.__file__).parent.glob("jars/scala-library-*.jar"):
            os.environ.setdefault("SPARK_SCALA_VERSION", jar.stem.rpartition("-")[2].rpartition(".")[0])
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):  # They would repeat each error as JSON.
        pyspark.logger.PySparkLogger.getLogger(name).setLevel(logging.CRITICAL)
    settings = _QUIET | _SMALL_BATCHES | (_LOOPBACK if is_local else {})
    SparkSession.builder.master(master).appName(_APPLICATION).config(map=settings).getOrCreate()
    atexit.register(_stop)  # No thread can start by then.


def _stop() -> None:
    if (session := _active()) and _is_ours(session):
        session.stop()
