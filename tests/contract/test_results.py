"""A result as other libraries and other processes take it."""

import copy
import multiprocessing
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mql

RULES = "MINE RULES FROM Purchases GROUP BY transid WITH SUPPORT 0.7 CONFIDENCE 0.8"


def test_other_libraries_read_a_result_as_often_as_they_like(shop):
    result = shop.execute(RULES)
    shop.close()
    assert pa.table(result) == result.arrow()
    assert pl.DataFrame(result).rows() == result.pl().rows() == result.fetchall()
    if hasattr(pd.DataFrame, "from_arrow"):  # From pandas 3 on.
        assert list(pd.DataFrame.from_arrow(result).columns) == result.columns
    with duckdb.connect() as other:
        assert other.sql("FROM result").fetchall() == result.fetchall()


def test_the_stream_has_the_schema_that_is_asked_for(db):
    schema = pa.schema([("n", pa.int64()), ("word", pa.large_string())])
    reader = pa.RecordBatchReader.from_stream(db.execute("SELECT 1 AS n, 'a' AS word"), schema)
    assert (reader.schema, reader.read_all().to_pylist()) == (schema, [{"n": 1, "word": "a"}])


def test_iteration_gives_tuples_from_which_pandas_takes_the_names(db):
    result = db.execute("""SELECT i, [i] AS "a list", DATE '2020-01-01' AS i FROM range(40000) r(i)""")
    assert list(result) == result.fetchall()
    first = next(iter(result))
    assert isinstance(first, tuple)
    assert pickle.loads(pickle.dumps(first)) == first
    assert list(pd.DataFrame(result).columns) == ["i", "a list", "i_1"]


@pytest.mark.parametrize(
    ("sql", "kind", "value"),
    [
        ("5::HUGEINT", pl.Int64, 5),
        (f"{2**127 - 1}::HUGEINT", pl.Int128, 2**127 - 1),
        (f"{2**128 - 1}::UHUGEINT", pl.UInt128, 2**128 - 1),
        (f"'{2**130}'::BIGNUM", pl.String, str(2**130)),
        ("[5::HUGEINT]", pl.List(pl.Int64), [5]),
        ("'a'::ENUM('b', 'a')", pl.Enum(["b", "a"]), "a"),
        ("['a'::ENUM('b', 'a')]", pl.List(pl.String), ["a"]),
        ("INTERVAL '1 month 2 days'", pl.Duration("us"), timedelta(days=32)),
        ("{'gap': INTERVAL 3 DAY}", pl.Struct({"gap": pl.String}), {"gap": "3 days"}),
        ("(1, INTERVAL 3 DAY)", pl.String, "(1, 3 days)"),
        ("[1::UNION(n INT, t TEXT)]", pl.List(pl.String), ["1"]),
        ("1::VARIANT", pl.String, "1"),
    ],
)
def test_awkward_types_reach_polars_and_survive_a_pickle(db, sql, kind, value):
    result = db.execute(f"SELECT x, x FROM (VALUES ({sql}), (NULL)) t(x)")
    frame = result.pl()
    assert (frame.schema, frame.rows()) == ({"x": kind, "x_1": kind}, [(value, value), (None, None)])
    assert pickle.loads(pickle.dumps(result)).fetchall() == result.fetchall()
    assert db.execute(f"SELECT {sql} LIMIT 0").pl().shape == (0, 1)


def test_without_polars_the_error_says_how_to_get_it(db, monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", None)
    monkeypatch.delitem(sys.modules, "mql.data.to_polars", raising=False)
    with pytest.raises(mql.Error, match="pip install polars"):
        db.execute("SELECT 1").pl()


def test_a_pickle_holds_no_password_and_no_other_statement(db):
    result = db.execute("SELECT 'earlier'; SELECT length('postgresql://ann:hunter2@host/shop') AS n")
    assert not any(word in pickle.dumps(result) for word in (b"hunter2", b"earlier"))


def test_a_pickle_holds_only_the_rows_of_its_result(db):
    whole = db.execute("FROM range(100000)")
    assert len(pickle.dumps(mql.Result(whole.rows.slice(0, 1)))) < 2000


def test_copies(shop):
    result = shop.execute(f"PLOT ({RULES})")
    shallow, deep = copy.copy(result), copy.deepcopy(result)
    assert shallow.rows is result.rows
    assert deep.notes is not result.notes
    assert (deep.fetchall(), deep.kind, deep.plot.text()) == (result.fetchall(), "rules", result.plot.text())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_results_and_errors_cross_between_processes(method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        result = pool.submit(mql.query, "SELECT INTERVAL 1 DAY AS gap").result(60)
        error = pool.submit(mql.query, "SELECT 1;\nFROM nowhere").exception(60)
        assert pool.submit(mql.Result.fetchall, result).result(60) == result.fetchall() == [(timedelta(days=1),)]
    assert (type(error), error.code, error.line, error.column) == (mql.Error, "unknown_name", 2, 6)


def test_a_library_that_another_thread_is_still_importing_is_passed_over(db, monkeypatch):
    db.register("before", [{"a": 1}])
    for name in ("pandas", "polars", "scipy.sparse"):
        monkeypatch.setitem(sys.modules, name, type(sys)(name))
    db.register("rows", pa.table({"a": [2]}))
    db.register("listed", [{"a": 3}])
    assert db.execute("FROM rows UNION ALL FROM listed").fetchall() == [(2,), (3,)]
