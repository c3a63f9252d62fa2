"""MINE RULES PREDICTING: its figures against SQL, and its models against the rules that it shows."""

import math
import sqlite3
from contextlib import closing
from datetime import date

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from tests.families.prediction_rules import twin
from tests.support.interrupting import interrupted

COLUMNS = {'a "b"': pa.float64(), "it's": pa.string(), "order": pa.date32(), "flag": pa.bool_()}
predictors = st.tuples(
    st.sampled_from([None, math.nan, math.inf, -1.5, -0.0, 0.0, 0.1, 0.1 + 0.2, 0.3, 1e17]),
    st.sampled_from([None, "", "o'clock", 'say "x"', "NULL", "é", *"abcdef"]),
    st.sampled_from([None, date(1960, 5, 1), date(2024, 2, 29), date(2024, 3, 1)]),
    st.sampled_from([None, True, False]),
)
classified = st.lists(st.tuples(predictors, st.sampled_from(["no", "y'es", "?"])), min_size=1, max_size=40)
measured = st.lists(st.tuples(predictors, st.sampled_from([-3.0, 0.1, 0.2, 7.0, 1e9])), min_size=1, max_size=40)
confidences = st.sampled_from([0, 0.3, 0.6, 0.75, 1])
errors = st.sampled_from([0, 0.05, 2, 1e8])
tasks = st.one_of(
    st.tuples(classified, confidences.map("CONFIDENCE {}".format)), st.tuples(measured, errors.map("RMSE {}".format))
)
PLANTED = """CREATE TABLE t AS SELECT *, (x > 30 AND x <= 60 AND kind IN ('1', '4')) AS y
    FROM (SELECT i % 97 AS x, (i % 7)::VARCHAR AS kind, sin(i) AS noise FROM range({}) r(i))"""


def target(threshold):
    """Two whole values would otherwise be classes."""
    return "VALUE y" if "RMSE" in threshold else "y"


def register(db, rows, name="t"):
    values, targets = zip(*rows, strict=True)
    arrays = [pa.array(column, kind) for column, kind in zip(zip(*values, strict=True), COLUMNS.values(), strict=True)]
    db.register("given", pa.table([*arrays, pa.array(targets)], names=[*COLUMNS, "y"]))
    db.execute(f"CREATE OR REPLACE TABLE {name} AS FROM given")


def column(db, query):
    return [row[0] for row in db.execute(query).fetchall()]


@given(rows=classified, least=st.integers(1, 4), threshold=confidences)
def test_each_class_rule_has_exact_figures_that_meet_the_thresholds(db, rows, least, threshold):
    register(db, rows)
    rules = db.execute(f"MINE RULES PREDICTING y FROM t WITH SUPPORT COUNT {least} CONFIDENCE {threshold}").fetchall()
    for condition, prediction, count, support, confidence, lhs_count in rules:
        targets = column(db, f"SELECT y FROM t WHERE {condition}")
        assert (len(targets), targets.count(prediction)) == (lhs_count, count)
        assert (support, confidence) == (count / len(rows), count / lhs_count)
        assert count >= least and confidence >= threshold


@given(rows=measured, least=st.integers(1, 4), threshold=errors)
def test_each_regression_rule_has_exact_figures_that_meet_the_thresholds(db, rows, least, threshold):
    register(db, rows)
    rules = db.execute(f"MINE RULES PREDICTING VALUE y FROM t WITH SUPPORT COUNT {least} RMSE {threshold}").fetchall()
    for condition, prediction, count, _, rmse, lhs_count in rules:
        (figures,) = db.execute(f"SELECT count(*), avg(y), stddev_pop(y) FROM t WHERE {condition}").fetchall()
        assert figures == pytest.approx((lhs_count, prediction, rmse))
        assert count == lhs_count >= least and rmse <= threshold


@given(
    rows=st.lists(st.tuples(st.none() | st.integers(0, 6), st.sampled_from("ab")), min_size=1, max_size=25),
    least=st.integers(1, 5),
)
def test_one_test_reaches_what_the_twin_does(db, rows, least):
    values, targets = zip(*rows, strict=True)
    db.register("t", pa.table({"x": pa.array(values, pa.int64()), "y": targets}))
    best = twin.best_confidence(values, targets, least)
    rules = db.execute(
        f"MINE RULES PREDICTING y FROM t WITH DEPTH 1 SUPPORT COUNT {least} CONFIDENCE {best or 0}"
    ).fetchall()
    assert max((rule[4] for rule in rules), default=None) == best


@given(
    task=tasks,
    new=classified,
    ending=st.sampled_from(["", "LIMIT 1 OFFSET 1", "HAVING count > 2", "ORDER BY condition"]),
)
def test_predict_and_sql_follow_the_rules_shown(db, task, new, ending):
    rows, threshold = task
    register(db, rows)
    register(db, [(values, rows[0][1]) for values, _ in [*rows, *new]], "new")
    db.execute(
        f"CREATE OR REPLACE MODEL m AS MINE RULES PREDICTING {target(threshold)} FROM t WITH {threshold} {ending}"
    )
    predicted, (sql,) = column(db, "SELECT prediction FROM (PREDICT FROM new USING m)"), column(db, "SHOW SQL FOR m")
    assert column(db, f"SELECT CAST({sql} AS {'DOUBLE' if 'RMSE' in threshold else 'TEXT'}) FROM new") == predicted

    with closing(sqlite3.connect(":memory:")) as lite:
        lite.execute('''CREATE TABLE new ("a ""b""" REAL, "it's" TEXT, "order" TEXT, flag BOOLEAN)''')
        lite.executemany(
            "INSERT INTO new VALUES (?, ?, ?, ?)",
            [(a, b, day and str(day), flag) for (a, b, day, flag), _ in [*rows, *new]],
        )
        assert [value for (value,) in lite.execute(f"SELECT {sql} FROM new")] == predicted

    first = {}
    for condition, prediction, *_ in db.execute("FROM m").fetchall():
        first = dict.fromkeys(column(db, f"SELECT rowid FROM t WHERE {condition}"), prediction) | first
    assert all(predicted[row] == prediction for row, prediction in first.items())
    assert len({predicted[row] for row in range(len(rows)) if row not in first}) <= 1


@given(task=tasks, data=st.data())
def test_neither_threads_nor_the_order_of_rows_matter(db, task, data):
    (rows, threshold), results = task, []
    for threads, ordered in (1, rows), (3, data.draw(st.permutations(rows))):
        register(db, ordered)
        results.append(
            db.execute(
                f"SET threads = {threads}; MINE RULES PREDICTING {target(threshold)} FROM t WITH {threshold}"
            ).fetchall()
        )
    assert results[0] == results[1]


@pytest.mark.parametrize(
    "task",
    [
        "y FROM t WITH CONFIDENCE 1",
        "y FROM t WITH CONFIDENCE 0.7",
        "VALUE y * 1e300 OF x, kind, noise FROM (FROM t SELECT * REPLACE (y::INT AS y)) WITH RMSE 0",
    ],
)
def test_a_planted_rule_is_found_without_padding(db, task):
    db.execute(PLANTED.format(5000))
    assert column(db, f"MINE RULES PREDICTING {task} HAVING prediction::DOUBLE > 0") == [
        "x > 30 AND x <= 60 AND kind IN ('1', '4')"
    ]


def test_a_rule_for_a_rare_class_predicts_it_below_even_odds(db):
    db.execute("CREATE TABLE t AS SELECT i // 100 AS x, i < 25 AS y FROM range(1000) r(i)")
    db.execute("CREATE MODEL m AS MINE RULES PREDICTING y FROM t WITH CONFIDENCE 0.2")
    assert db.execute("PREDICT FROM (SELECT 0 AS x) USING m").fetchall() == [(0, True, 0.25)]


def test_a_model_is_the_same_after_reopening(folder):
    queries = ["FROM m", "SHOW SQL FOR m", "PREDICT FROM t USING m", "EVALUATE FROM t USING m"]
    with mql.connect("rules.duckdb") as db:
        db.execute(f"{PLANTED.format(500)}; CREATE MODEL m AS MINE RULES PREDICTING y FROM t")
        before = [db.execute(query).fetchall() for query in queries]
    with mql.connect("rules.duckdb") as db:
        assert [db.execute(query).fetchall() for query in queries] == before


def test_ctrl_c_stops_the_search(db):
    db.execute(PLANTED.format(100_000))
    db.execute("MINE RULES PREDICTING y FROM t LIMIT 1")
    noises = ", ".join(f"sin(noise * {number}e4) AS n{number}" for number in range(1, 21))
    with interrupted():
        db.execute(
            f"MINE RULES PREDICTING sin(noise * 1e6) > 0 OF {noises} FROM t WITH DEPTH 20 BEAM 1000 SUPPORT 0.01"
        )
    assert column(db, "SELECT 1") == [1]
