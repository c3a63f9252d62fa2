"""What is kept from one statement to the next to save time must never show."""

import os

import pandas as pd
import pytest

import mql
from mql.data.database import Database

NETWORK = "CREATE OR REPLACE MODEL m AS MINE NETWORK FROM (SELECT range < {} AS a FROM range(8))"
BELIEF = "INFER a USING m HAVING value = 'true'"


def belief(db):
    return db.execute(BELIEF).fetchall()[0][2]


def test_a_repeated_query_does_not_ask_about_the_catalog_again(monkeypatch):
    with mql.connect() as db:
        db.execute(f"{NETWORK.format(2)}; INFER a USING m")
        monkeypatch.setattr(Database, "_wait", None)
        assert len(db.execute("INFER a USING m")) == 2


def test_a_change_by_any_connection_shows_at_once(folder):
    with mql.connect("shared.duckdb") as one, mql.connect("shared.duckdb") as other:
        one.execute(NETWORK.format(2))
        before = belief(one)
        other.execute(f"BEGIN; {NETWORK.format(6)}")
        assert belief(one) == before < belief(other)
        other.execute("COMMIT")
        assert belief(one) > before
        other.execute("DROP VIEW m")
        with pytest.raises(mql.Error, match="there is no model m"):
            belief(one)


def test_a_model_replaced_just_after_it_was_looked_up_is_looked_up_again(folder, monkeypatch):
    with mql.connect("shared.duckdb") as one, mql.connect("shared.duckdb") as other:
        one.execute(NETWORK.format(2))
        with pytest.raises(mql.Error, match="there is no model"):
            one.execute("INFER a USING unknown")
        begin, changes = Database._begin_if_due, [NETWORK.format(6)]

        def change_first(database):
            if database is one._database and changes:
                other.execute(changes.pop())
            begin(database)

        monkeypatch.setattr(Database, "_begin_if_due", change_first)
        assert belief(one) > 0.5


@pytest.mark.parametrize(
    "first",
    [
        "FROM frame",
        "SELECT setseed(0.5)",
        "FROM (PIVOT frame ON a)",
        "CREATE TABLE t AS FROM frame",
        "SET threads = 77",
        "SET VARIABLE v = 1",
        "BEGIN",
        "FROM enable_logging()",
        "MINE ITEMSETS OF [1] FROM enable_logging() LIMIT 1",
        "WITH a AS (FROM (MINE ITEMSETS OF [1] FROM main.enable_logging /* on */ () LIMIT 1)) FROM a",
        "FROM query('FROM enable' || '_logging()')",
        "FROM json_execute_serialized_sql(json_serialize_sql('FROM enable' || '_logging()'))",
        "CREATE MACRO m() AS 1; SELECT 1",
    ],
)
def test_each_call_of_query_starts_with_an_empty_database(first):
    state = """SELECT (SELECT count(*) FROM duckdb_tables()), (SELECT count(*) FROM duckdb_views() WHERE NOT internal),
        (SELECT count(*) FROM duckdb_types() WHERE NOT internal), (SELECT count(*) FROM duckdb_variables()),
        current_setting('threads') = 77 OR current_setting('enable_logging') != $usual, random()"""
    found, ((usual,),) = [], mql.connect().execute("SELECT current_setting('enable_logging')").fetchall()
    for _ in range(2):
        mql.query(first, frame=pd.DataFrame({"a": ["x"]}))
        found += mql.query(state, {"usual": usual}).fetchall()
    assert [row[:-1] for row in found] == [(0, 0, 0, 0, False)] * 2
    assert found[0][-1] != found[1][-1]
    with pytest.raises(mql.Error, match="m does not exist"):
        mql.query("SELECT m()")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_query_works_in_a_forked_child():
    mql.query("SELECT 1")
    if not (child := os.fork()):
        try:
            os._exit(mql.query("SELECT sum(range)::INTEGER FROM range(5)").fetchall()[0][0])
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 10
