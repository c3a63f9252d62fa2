"""The arithmetic of SHOW SQL gives numpy's numbers, in DuckDB and in SQLite."""

import sqlite3
from contextlib import closing
from typing import Any

import duckdb
import numpy as np
import pytest

from mql.mining.supervised.portable import argmax_sql, double_literal, number_sql, softmax_sql, sum_sql
from mql.mining.supervised.schema import Attribute

XS = [-1e6, -1.0, 0.0, 0.25, 1e6]


def in_both(sql: str) -> list[list[Any]]:
    rows = " UNION ALL ".join(f"SELECT {double_literal(x)} AS x" for x in XS)
    query = f"SELECT {sql} FROM ({rows}) ORDER BY x"
    with duckdb.connect() as one, closing(sqlite3.connect(":memory:")) as other:
        return [[value for (value,) in engine.execute(query).fetchall()] for engine in (one, other)]


@pytest.mark.parametrize("count", [1, 2, 3, 4, 120])
def test_softmax_and_argmax(count: int) -> None:
    slopes = np.random.default_rng(count).normal(size=count)
    scores, wanted = [f"{double_literal(slope)} * x" for slope in slopes], np.outer(XS, slopes)
    odds = np.exp(wanted - wanted.max(axis=1, keepdims=True))
    assert in_both(argmax_sql(scores, list(map(str, range(count))))) == [wanted.argmax(axis=1).tolist()] * 2
    assert in_both(softmax_sql(scores, count - 1)) == [pytest.approx(odds[:, -1] / odds.sum(axis=1))] * 2


def test_a_sum_may_have_more_terms_than_an_expression_may_have_levels() -> None:
    assert in_both(sum_sql(["x"] * 1500)) == [[1500 * x for x in XS]] * 2


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("date", "2024-02-29"),
        ("date", "1900-03-01"),
        ("time", "23:59:01.25"),
        ("timestamp", "1969-12-31 23:59:58.000001"),
        ("timestamp", "2000-01-01"),
        ("timestamptz", "2021-07-04 01:02:03.5-03:30"),
        ("timestamptz", "2021-07-04 01:02:03+00"),
    ],
)
def test_times_as_numbers(kind: str, text: str) -> None:
    written, typed = Attribute("t", kind, f"'{text}'"), Attribute("t", kind, f"'{text}'::{kind}")
    with duckdb.connect() as engine:
        engine.execute("SET TimeZone = 'Asia/Kolkata'")
        ((wanted, found),) = engine.execute(f"SELECT {typed.as_input(typed.sql)}, {number_sql(typed)}").fetchall()
    assert found == wanted
    assert in_both(number_sql(written)) == [[wanted] * len(XS)] * 2
