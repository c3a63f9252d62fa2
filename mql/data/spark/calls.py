"""Calls to Spark that can be interrupted.

No word with Java is had on the caller's thread. A Ctrl-C that lands inside py4j prints a traceback, and can leave that
thread's connection unfit to cancel the job.
"""

import re
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from mql.data.waiting import TICK, awaited, started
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
