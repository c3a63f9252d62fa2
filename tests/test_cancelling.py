"""Stopping a statement from another thread."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import mql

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
