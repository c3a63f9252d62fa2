"""Stopping a statement from another thread, or by Ctrl-C."""

import faulthandler
import importlib
import os
import signal
import threading
import time
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import pytest

import mql
from mql.data import stop
from mql.data.failures import translated
from mql.families.classifiers.perceptrons import Perceptrons
from tests.support.interrupting import interrupted

# Neither would ever end.
ENDLESS_SQL = "SELECT count(*) FROM range(100000000000000) WHERE hash(range) = 7;"
ENDLESS_SEARCH = (
    "MINE MAXIMAL ITEMSETS FROM (SELECT [j FOR j IN range(300) IF hash(i, j) % 10 < 8] FROM range(3000) r(i)) "
    "WITH SUPPORT 1% HAVING len(items) > 40;"
)


@pytest.mark.parametrize(
    ("statement", "stage"),
    [(ENDLESS_SQL, "running"), (ENDLESS_SEARCH, "running"), (ENDLESS_SEARCH, "searching itemsets")],
    ids=["in SQL", "before a kernel", "in a kernel"],
)
def test_cancel_fails_the_running_statement_and_no_other(shop, statement, stage):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(shop.execute, f"CREATE TABLE t AS {statement}")
        while not running.done() and getattr(shop.progress(), "stage", None) != stage:
            time.sleep(0.001)
        assert shop.cancel()
        with pytest.raises(mql.Error, match="was cancelled"):
            running.result()
    assert not shop.cancel()
    assert shop.execute("SHOW TABLES").fetchall() == [("Purchases",)]
    assert len(shop.execute("MINE ITEMSETS FROM Purchases GROUP BY transid LIMIT 2")) == 2


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE OR REPLACE MODEL m AS MINE TREE PREDICTING item FROM Purchases WITH DEPTH 2 PRUNE NONE",
        "PREDICT FROM Purchases USING m",
        "WITH p AS (FROM _) MINE RULES FROM p GROUP BY transid WITH SUPPORT 0.5",
    ],
)
def test_ctrl_c_at_any_call_to_duckdb_leaves_all_tidy(shop, monkeypatch, statement):
    def press_at(moment):
        def wait(pending, timeout):
            """The call has done its work, but seems slow, so the wait for it is given up."""
            outcome = futures.wait(pending)
            if next(calls) != moment:
                return outcome
            signal.raise_signal(signal.SIGINT)
            return outcome._replace(done=set())

        calls = count()
        with monkeypatch.context() as patch:
            patch.setattr(stop, "wait", wait)
            shop.execute(statement)

    monkeypatch.setattr(stop, "_SECONDS_TO_NOTICE", 60)
    shop.execute("CREATE MODEL m AS MINE TREE PREDICTING item FROM Purchases WITH DEPTH 2 PRUNE NONE")
    shop.last = shop.execute("FROM Purchases")
    expected, temporary = (
        shop.execute(statement).fetchall(),
        "FROM information_schema.tables WHERE table_catalog = 'temp'",
    )
    for moment in count():
        try:
            press_at(moment)
            break
        except KeyboardInterrupt:
            assert (shop.transaction(), shop.execute(temporary).fetchall()) == (None, [])
    assert moment > 3
    assert shop.execute(statement).fetchall() == expected
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_work_that_does_not_heed_ctrl_c_is_interrupted_where_it_is(db, folder):
    importlib.import_module("polars")  # Its handler has the system resume a call that the signal breaks into.
    os.mkfifo("silent.csv")
    with interrupted():
        db.execute("LOAD TABLE t FROM 'silent.csv'")
    assert not db.execute("SHOW TABLES").fetchall()


def test_a_handler_that_does_not_interrupt_lets_the_statement_end():
    heard, request = [], stop.Stop()
    usual = signal.signal(signal.SIGINT, lambda *_: heard.append(True))
    try:
        with request.on_ctrl_c():
            signal.raise_signal(signal.SIGINT)
            request.check_cancelled()
    finally:
        signal.signal(signal.SIGINT, usual)
    assert heard == [True]


def test_a_handler_that_steps_aside_for_the_next_ctrl_c_is_left_so():
    def once(*_):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        raise KeyboardInterrupt

    usual = signal.signal(signal.SIGINT, once)
    try:
        with stop.Stop().on_ctrl_c(), pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        assert signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGINT, usual)


def test_a_handler_in_native_code_outlasts_a_statement(db, tmp_path):
    with (tmp_path / "heard").open("w") as heard:
        faulthandler.register(signal.SIGINT, heard, chain=True)
        try:
            db.execute("SELECT 1")
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
        finally:
            faulthandler.unregister(signal.SIGINT)
    assert "most recent call first" in (tmp_path / "heard").read_text()


def test_tidying_up_is_not_hurried(monkeypatch):
    monkeypatch.setattr(stop, "_SECONDS_TO_NOTICE", 0.2)
    request, is_tidy = stop.Stop(), False
    with pytest.raises(KeyboardInterrupt), request.on_ctrl_c():
        try:
            signal.raise_signal(signal.SIGINT)
            request.check_cancelled()
        finally:
            time.sleep(0.4)
            is_tidy = True
    assert is_tidy


def test_ctrl_c_that_also_ends_a_pipe_loads_no_part_of_it(db, folder, monkeypatch):
    def produce():
        with open("pipe.csv", "w") as pipe:
            print("a\n1\n2", file=pipe, flush=True)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(stop, "_SECONDS_TO_NOTICE", 60)
    os.mkfifo("pipe.csv")
    db.execute("CREATE TABLE t AS FROM range(1000)")
    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(produce)
        db.execute("LOAD OR REPLACE TABLE t FROM 'pipe.csv'")
    assert len(db.execute("FROM t")) == 1000


def test_a_second_ctrl_c_does_not_break_into_tidying_up(monkeypatch):
    monkeypatch.setattr(stop, "_SECONDS_TO_NOTICE", 60)
    request, is_tidy = stop.Stop(), False
    with pytest.raises(KeyboardInterrupt), request.on_ctrl_c():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        is_tidy = True
    assert is_tidy


def test_on_windows_too_work_that_does_not_look_up_is_interrupted(monkeypatch):
    monkeypatch.setattr(stop, "sys", SimpleNamespace(platform="win32"))
    turns = 0
    with pytest.raises(KeyboardInterrupt), stop.Stop().on_ctrl_c():
        signal.raise_signal(signal.SIGINT)
        while (turns := turns + 1) < 3000:
            time.sleep(0.01)
    assert turns < 3000


@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        (RuntimeError("Query interrupted"), KeyboardInterrupt),
        (RuntimeError("something else"), RuntimeError),
        (OSError("not from DuckDB"), OSError),
    ],
)
def test_only_the_failures_of_duckdb_are_translated(raised, seen):
    with pytest.raises(seen), translated():
        raise raised


def test_a_neural_network_stops_learning_when_it_is_cancelled(db, monkeypatch):
    def cancel_and_wait(*_, **__):
        calls.append(db.cancel())
        while not db._workspace.job.cancelled[0]:
            time.sleep(0.001)

    calls = []
    monkeypatch.setattr(Perceptrons, "step", cancel_and_wait)
    with pytest.raises(mql.Error, match="was cancelled"):
        db.execute(
            "MINE MODEL PREDICTING y FROM (SELECT i % 9 AS x, x > 4 AS y FROM range(99) r(i)) USING NEURAL NETWORK"
        )
    assert calls == [True]
