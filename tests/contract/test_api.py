import datetime
import inspect
import threading
import uuid
from decimal import Decimal
from importlib.resources import files

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mql

LINES = {"k": [1, 1, 2, 2, 3], "item": ["tea", "jam", "tea", "jam", "tea"]}
PAIRS = "MINE ITEMSETS FROM t GROUP BY k HAVING len(items) = 2 LIMIT 1"


def categorical(columns):
    return pd.DataFrame(columns).astype({"item": pd.CategoricalDtype(["tea", "jam"])})


@pytest.mark.parametrize("frame", [pd.DataFrame, categorical, pl.DataFrame, pa.table])
def test_frames_go_in_and_outlive_the_database(frame):
    result = mql.query(PAIRS, t=frame(LINES))
    assert result.columns == ["items", "count", "support"]
    assert result.fetchall() == [(["jam", "tea"], 2, 2 / 3)]
    assert result.arrow().to_pylist() == [{"items": ["jam", "tea"], "count": 2, "support": 2 / 3}]
    assert list(result.df()["items"][0]) == ["jam", "tea"]
    assert result.df()["count"].dtype == np.int64


def test_awkward_pandas_columns_are_read():
    frame = pd.DataFrame(
        {
            "sets": [{"b", "a"}, None],
            "arrays": [np.array(["x"]), np.array(["y"])],
            "cut": pd.cut([1, 9], [0, 5, 10]),
            "sparse": pd.arrays.SparseArray([True, False]),
            "month": pd.period_range("2020-01", periods=2, freq="M"),
        }
    )
    assert mql.query("FROM t", t=frame).fetchall()[0] == (
        ["a", "b"],
        ["x"],
        "(0, 5]",
        True,
        datetime.datetime(2020, 1, 1),
    )
    assert frame["sets"][0] == {"a", "b"}


def test_only_paths_are_made_relative_to_a_script(folder, db):
    (folder / "work").mkdir()
    (folder / "work/in2.csv").write_text("a\n1E5\n12\n")
    (folder / "work/job.mql").write_text(
        "CREATE MACRO read_flag(x) AS x; SELECT read_flag('y'), 'ab' GLOB ('a*'), a FROM in2.csv"
    )
    assert db.run("work/job.mql").fetchall() == [("y", True, "1E5"), ("y", True, "12")]


def test_fetchall_gives_plain_values(db):
    (row,) = db.execute(
        "SELECT sum(1), 1.50, DATE '2020-01-02', INTERVAL 1 DAY, MAP {1: 'a'}, '101'::BIT, "
        "'00000000-0000-0000-0000-000000000001'::UUID, [340282366920938463463374607431768211455::UHUGEINT], 1 AS a, 2 AS a"
    ).fetchall()
    expected = (1, Decimal("1.50"), datetime.date(2020, 1, 2), datetime.timedelta(1), {1: "a"}, "101")
    assert row == (*expected, uuid.UUID(int=1), [2**128 - 1], 1, 2)
    assert type(row[0]) is int


def test_items_keep_a_type_that_arrow_lacks(db):
    db.execute("CREATE TABLE kept AS MINE ITEMSETS FROM (SELECT [$id::UUID]) LIMIT 1", {"id": str(uuid.UUID(int=7))})
    assert db.execute("SELECT items, typeof(items) FROM kept").fetchall() == [([uuid.UUID(int=7)], "UUID[]")]


def test_execute_returns_the_last_result(db):
    assert db.execute("SELECT 1; SELECT 2;").fetchall() == [(2,)]
    nothing = db.execute("-- only a remark")
    assert (nothing.fetchall(), nothing.columns, len(nothing.df())) == ([], [], 0)


def test_parameters_are_bound_and_never_pasted(shop):
    nasty = "'); DROP TABLE Purchases; --"
    shop.execute("INSERT INTO Purchases VALUES (111, 0, NULL, $item, 1)", {"item": nasty, "unused": 0})
    result = shop.execute(
        "MINE ITEMSETS FROM Purchases WHERE qty >= $least GROUP BY transid WITH SUPPORT $S "
        "HAVING $item IN items AND len(items) <= $least LIMIT $k",
        {"least": 1, "s": "25%", "item": nasty, "k": np.int64(5)},
    )
    assert result.fetchall() == [([nasty], 1, 0.25)]


@pytest.mark.parametrize("threshold", ["0.14", "14%", "COUNT 7", "$share", "COUNT 1 HAVING support >= 0.14"])
def test_seven_of_fifty_meets_its_threshold(db, threshold):
    source = "(SELECT [CASE WHEN i < 7 THEN 'seven' WHEN i < 13 THEN 'six' END] FROM range(50) r(i))"
    found = db.execute(f"MINE ITEMSETS FROM {source} WITH SUPPORT {threshold}", {"share": 7 / 50}).fetchall()
    assert found == [(["seven"], 7, 0.14)]


@pytest.mark.parametrize(
    ("kind", "term"),
    [
        ("INTEGER", "1.5 IN items"),
        ("INTEGER", "'2' IN items"),
        ("INTEGER", "NULL NOT IN items"),
        ("INTEGER", "items = [1, NULL]"),
        ("INTEGER", "99999999999 NOT IN items"),
        ("INTEGER", "count > NULL"),
        ("DOUBLE", "2 IN items"),
        ("DOUBLE", "'nan'::DOUBLE NOT IN items"),
        ("DECIMAL(4, 1)", "1.04 IN items"),
        ("VARCHAR", "items = ['1', '2']"),
    ],
)
def test_a_pushed_constant_compares_as_sql_would(db, kind, term):
    statement = f"MINE ITEMSETS FROM (SELECT [1, 2]::{kind}[]) WITH SUPPORT 1"
    filtered = db.execute(f"FROM ({statement}) WHERE {term}").fetchall()
    assert db.execute(f"{statement} HAVING {term}").fetchall() == filtered


def test_an_error_has_its_place_and_hint(shop):
    with pytest.raises(mql.Error) as caught:
        shop.execute("SELECT 'é';\nMINE RULES FROM Purchases\n  GROUP BY 'é' || transd LIMIT 1")
    error = caught.value
    assert (error.line, error.column, error.hint) == (3, 19, "did you mean transid?")
    assert "line 3, column 19" in str(error)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda db: db.execute(None),
        lambda db: db.execute("SELECT ?", [1]),
        lambda db: db.execute("SELECT $a", {"a": object()}),
        lambda db: db.execute("SELECT '\ud800'"),
        lambda db: db.execute("SELECT " + "(" * 500 + "1" + ")" * 500),
        lambda db: db.execute("MINE ITEMSETS FROM (SELECT [1]) WITH SUPPORT 1e999999999999999999999"),
        lambda db: db.execute("MINE ITEMSETS FROM (SELECT [1]) LIMIT 1 HAVING count > 0" + " + 0" * 5000),
        lambda db: db.register("t", 5),
        lambda db: db.register("t", None),
        lambda db: db.run(None),
        lambda db: mql.connect(5),
        lambda db: db.run("no such script.mql"),
        lambda db: (db.close(), db.execute("SELECT 1")),
        lambda db: mql.connect("no/such/folder/a.duckdb"),
        lambda db: mql.connect("sales.csv"),
    ],
)
def test_every_failure_is_an_mql_error(db, misuse):
    with pytest.raises(mql.Error):
        misuse(db)


def test_local_variables_are_not_tables(db):
    secret = pd.DataFrame(LINES)  # noqa: F841
    with pytest.raises(mql.Error, match="does not exist"):
        db.execute("FROM secret")


def test_a_file_keeps_tables_and_can_be_read_only(folder):
    with mql.connect("shop.duckdb") as db, mql.connect("shop.duckdb") as second:
        db.register("t", pd.DataFrame(LINES))
        db.execute(f"CREATE TABLE lines AS FROM t; CREATE TABLE pairs AS {PAIRS}")
        assert len(second.execute("FROM pairs")) == 1
    with mql.connect("shop.duckdb", read_only=True) as db:
        assert db.execute(f"WITH t AS (FROM lines) {PAIRS}").fetchall() == db.execute("FROM pairs").fetchall()
        with pytest.raises(mql.Error, match="read-only"):
            db.execute("DROP TABLE pairs")


def test_a_script_finds_files_beside_it(folder, db):
    (folder / "work").mkdir()
    (folder / "work/in.csv").write_text("a\n1\n")
    (folder / "work/job.mql").write_text(
        "COPY (FROM 'in.csv') TO 'out.parquet'; FROM 'out.parquet', read_csv('in.csv') WHERE $go", "utf-8-sig"
    )
    assert db.run("work/job.mql", {"go": True}).fetchall() == [(1, 1)]
    assert (folder / "work/out.parquet").exists()


def test_a_statement_leaves_nothing_behind(shop):
    statement = (
        "WITH t AS (FROM Purchases) SELECT {} FROM (MINE ITEMSETS OF item, qty FROM t ORDER BY count DESC LIMIT 3)"
    )
    shop.execute(statement.format("*"))
    with pytest.raises(mql.Error):
        shop.execute(statement.format("error('late')"))
    assert shop.execute("SHOW TABLES").fetchall() == [("Purchases",)]


def test_threads_take_turns(shop):
    counts = []

    def work():
        counts.extend(
            len(shop.execute("MINE RULES FROM Purchases GROUP BY transid WITH SUPPORT 0.7")) for _ in range(5)
        )

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counts == [4] * 20


@pytest.mark.parametrize(
    "statement",
    [
        "FROM 'a.csv'",
        "FROM $path",
        "FROM read_text('a.csv')",
        "FROM read_text('a' || '.csv')",
        "FROM query('FROM ''a.csv''')",
        "LOAD TABLE t FROM 'a.csv'",
        "LOAD BASKETS t FROM $path",
        "COPY (SELECT 1) TO 'b.csv'",
        "COPY (SELECT 1) TO ('box' || '.duckdb') (FORMAT csv)",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO ('box' || '.duckdb') (FORMAT csv)",
        "EXPLAIN (ANALYZE) COPY (SELECT 1) TO ('box' || '.duckdb') (FORMAT csv)",
        "PREPARE p AS COPY (SELECT 1) TO ('box' || '.duckdb') (FORMAT csv)",
        "ATTACH 'other.duckdb'",
        "EXPORT DATABASE 'dump'",
        "INSTALL httpfs",
        "LOAD httpfs",
        "SET threads = 1",
        "SET max_patterns = 5",
        "PRAGMA memory_limit = '1GB'",
    ],
)
def test_the_sandbox_refuses(folder, statement):
    (folder / "a.csv").write_text("a\n1\n")
    with mql.connect("box.duckdb", sandbox=True) as db, pytest.raises(mql.Error, match="sandbox"):
        db.execute(statement, {"path": "a.csv"})
    assert sorted(path.name for path in folder.iterdir()) == ["a.csv", "box.duckdb"]


def test_the_sandbox_mines_registered_frames():
    with mql.connect(sandbox=True) as db:
        db.register("t", pd.DataFrame(LINES))
        assert db.execute(PAIRS).df()["count"].tolist() == [2]


def test_the_package_is_typed_and_exports_only_its_public_names():
    assert files("mql").joinpath("py.typed").is_file()
    public = {name for name, value in vars(mql).items() if not name.startswith("_") and not inspect.ismodule(value)}
    assert public == set(mql.__all__)


def test_lists_in_a_frame_are_arrows_or_hashable():
    result = mql.query(
        "SELECT * FROM (VALUES (['b', 'a'], [[1], [2, 3]], [1::HUGEINT]), (NULL, [], [])) t(items, sequence, sums)"
    )
    frame = result.df()
    assert all(isinstance(kind, pd.ArrowDtype) for kind in frame.dtypes)
    assert frame.iloc[0].tolist() == [["b", "a"], [[1], [2, 3]], [1]]
    assert result.df(lists=tuple).to_numpy().tolist() == [[("b", "a"), ((1,), (2, 3)), (1,)], [None, (), ()]]
    assert result.df(lists=frozenset)["items"][0] == frozenset("ab")
    with pytest.raises(mql.Error, match="tuple, frozenset or None"):
        result.df(lists=set)
    with pytest.raises(mql.Error, match="cannot hold structs"):
        mql.query("SELECT [{a: 1}]").df(lists=frozenset)


def test_frames_and_tuples_are_as_duckdbs_own():
    """In rows enough for the bulk conversions, with and without NULLs."""
    kinds = mql.query("FROM test_all_types() LIMIT 0").rows.columns
    native = [(f'"{name}"', kind) for name, kind in kinds if kind.is_native]
    for condition in ("true", "bool IS NOT NULL"):
        rows = f"FROM test_all_types(), range(40) WHERE {condition} ORDER BY range, 1"
        query = f"SELECT {', '.join(name for name, _ in native)} {rows}"
        assert repr(mql.query(query).fetchall()) == repr(duckdb.connect().sql(query).fetchall())
        query = f"SELECT {', '.join(name for name, kind in native if not kind.children)}, 1 AS bool {rows}"
        pd.testing.assert_frame_equal(mql.query(query).df(), duckdb.connect().sql(query).df())


def test_a_frame_can_be_written_to_without_changing_the_result():
    result = mql.query("SELECT 1 AS a, 2.5::DOUBLE AS b, 'x' AS c")
    frame = result.df()
    frame.loc[0] = [7, 7.5, "y"]
    assert result.fetchall() == [(1, 2.5, "x")]
