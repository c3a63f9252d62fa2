"""The process's one Spark session, and calls to it that can be cancelled."""

import atexit
import logging
import os
import re
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from mql.errors import Error
from mql.wording import shortened

try:
    import pyspark
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession
except ImportError:
    _HINT = """install it with pip install ".[spark]" or uv sync --extra spark, in MQL's folder"""
    raise Error("Spark needs pyspark, which is not installed", _HINT) from None

Outcome = TypeVar("Outcome")

_APPLICATION = "MQL"
_QUIET = {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"}
# A cluster on this machine is for this machine's user alone.
_LOOPBACK = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
_TICKS_TO_CANCEL = 8

# Only Arrow passes between MQL and Spark, never pandas.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)


def running() -> Any:
    """The session, whether MQL or the program around it has started it; or None."""
    with suppress(PySparkException):
        return SparkSession.active()


def connect(master: str, heed: Callable[[float], None]) -> None:
    if (context := _context()) and context.master != master:
        if context.appName != _APPLICATION:
            message = f"this program already runs Spark on {context.master}, and can have only one"
            raise Error(message, "stop its session first, or leave out SET spark to use it")
        disconnect()
    if not running():
        call(None, lambda: _start(master), heed)


def disconnect() -> None:
    if (context := _context()) and context.appName == _APPLICATION:
        with translated():
            running().stop()


def call(session: Any, work: Callable[[], Outcome], heed: Callable[[float], None]) -> Outcome:
    """Wait for work on another thread, telling `heed` how far it is. An exception here cancels its Spark jobs."""
    group, future = f"mql-{uuid.uuid4().hex}", Future[Outcome]()

    def run() -> None:
        try:
            if session:
                session.sparkContext.setJobGroup(group, _APPLICATION, interruptOnCancel=True)
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="mql-spark", daemon=True).start()
    with translated():
        try:
            while not wait([future], timeout=0.1).done:
                heed(_fraction(session, group) if session else 0)
        finally:
            # One query may be several jobs, and the next may be about to start.
            for _ in range(_TICKS_TO_CANCEL if session else 0):
                if not future.done():
                    session.sparkContext.cancelJobGroup(group)
                    wait([future], timeout=0.1)
        return future.result()


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except (PySparkException, Py4JError, ConnectionError) as error:
        text = str(error)
        if "JAVA_GATEWAY_EXITED" in text:
            raise Error("Spark could not start Java", "install Java 17 or later, or set JAVA_HOME") from None
        if "No module named 'mql'" in text:
            raise Error("the executors lack MQL", "install the same version of mql-mining for their Python") from None
        if "JVM_ATTRIBUTE_NOT_SUPPORTED" in text:
            raise Error("MQL does not work through Spark Connect", "give it a session with a master") from None
        if "spark.driver.maxResultSize" in text:
            hint = "ask for fewer rows or patterns, or raise that setting in Spark's configuration"
            raise Error("the result is larger than spark.driver.maxResultSize", hint) from None
        causes = re.findall(r"^(?:: |Caused by: )?[\w.$]*(?:Exception|Error): (.+)", text, re.M)
        cause = causes[-1] if causes else text.strip().partition("\n")[0]
        hint = "check the source in Spark itself, and that the cluster is up; SET spark connects again"
        raise Error(f"Spark: {shortened(cause, 400)}", hint) from None


def _context() -> Any:
    with translated():
        return (session := running()) and session.sparkContext


def _start(master: str) -> None:
    is_local = master.startswith("local")
    if is_local:  # Spark reads these only from the environment, and its workers inherit them.
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        for jar in Path(pyspark.__file__).parent.glob("jars/scala-library-*.jar"):
            os.environ.setdefault("SPARK_SCALA_VERSION", jar.stem.rpartition("-")[2].rpartition(".")[0])
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):  # They would repeat each error as JSON.
        pyspark.logger.PySparkLogger.getLogger(name).setLevel(logging.CRITICAL)
    settings = _QUIET | (_LOOPBACK if is_local else {})
    SparkSession.builder.master(master).appName(_APPLICATION).config(map=settings).getOrCreate()
    atexit.register(disconnect)


def _fraction(session: Any, group: str) -> float:
    tracker = session.sparkContext.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
    stages = list(filter(None, (tracker.getStageInfo(stage) for job in jobs for stage in job.stageIds)))
    return sum(stage.numCompletedTasks for stage in stages) / max(sum(stage.numTasks for stage in stages), 1)
