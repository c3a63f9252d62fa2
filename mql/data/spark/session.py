"""The process's one Spark session."""

import atexit
import logging
import os
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyspark
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from mql.data.spark.calls import CheckCancelled, call
from mql.errors import Error

_APPLICATION = "MQL"
_QUIET = {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"}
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
    settings = _QUIET | (_LOOPBACK if is_local else {})
    SparkSession.builder.master(master).appName(_APPLICATION).config(map=settings).getOrCreate()
    atexit.register(_stop)  # No thread can start by then.


def _stop() -> None:
    if (session := _active()) and _is_ours(session):
        session.stop()
