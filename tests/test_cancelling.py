"""Stopping a statement from another thread, or by Ctrl-C."""

import os
import signal
import time
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import mql
from mql.data import database, stop
from tests.interrupting import interrupted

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
            patch.setattr(database, "wait", wait)
            shop.execute(statement)

    monkeypatch.setattr(stop, "_SECONDS_TO_HEED", 60)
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
    assert moment > 5
    assert shop.execute(statement).fetchall() == expected
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_work_that_does_not_heed_ctrl_c_is_interrupted_where_it_is(db, folder):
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
            request.heed()
    finally:
        signal.signal(signal.SIGINT, usual)
    assert heard == [True]
