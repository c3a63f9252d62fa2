"""What MQL writes, it reads back as it was."""

import math
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql

# A text file has no types, so there a column of text needs a word in it, and has no blanks around its values.
WORDS = st.text("ab '\"=+-@,;|\\[]{}\nżé€", min_size=1, max_size=6).filter(lambda text: text == text.strip())
VALUES = {
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float64(): st.floats(allow_nan=False),
    pa.bool_(): st.booleans(),
    pa.date32(): st.dates(date(1000, 1, 1)),
    pa.timestamp("us"): st.datetimes(datetime(1000, 1, 1)),
    pa.string(): WORDS,
}
FIRST = dict(zip(VALUES, (1, 0.5, True, date(2025, 4, 25), datetime(2025, 4, 25, 10, 30), "word"), strict=True))


@st.composite
def tables(draw):
    rows = draw(st.integers(0, 6))
    columns = {"k": pa.array(range(rows + 1))}
    for at, kind in enumerate(draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=5))):
        values = draw(st.lists(st.none() | VALUES[kind], min_size=rows, max_size=rows))
        columns[draw(st.sampled_from(["c", "=c", "'-c", 'c "é", '])) + str(at)] = pa.array([FIRST[kind], *values], kind)
    return pa.table(columns)


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    with mql.connect() as db:
        yield db, tmp_path_factory.mktemp("trips")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "csv.zst", "parquet", "json", "jsonl", "xlsx"])
@given(table=tables())
def test_a_table_comes_back(place, suffix, table):
    db, folder = place
    db.register("t", table)
    back = db.execute("COPY t TO $path; FROM $path", {"path": folder / f"t.{suffix}"})
    assert back.columns == table.column_names
    assert back.fetchall() == db.execute("FROM t").fetchall()


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "json", "xlsx", "shell"])
@given(baskets=st.lists(st.lists(WORDS | st.sampled_from(["NULL", "None", " a "]), max_size=4), max_size=5))
def test_baskets_come_back(place, suffix, baskets):
    from mql.shell.formats import write_result

    db, folder = place
    db.register("t", pa.table({"basket": range(10, 11 + len(baskets)), "items": [["tea"], *baskets]}))
    path = folder / f"b.{suffix}"
    if suffix == "shell":
        with path.open("w", encoding="utf-8", newline="") as out:
            write_result(db.execute("FROM t"), out, "csv", escape_formulas=True)
    else:
        db.execute("COPY t TO $path", {"path": path})
    assert (
        db.execute("LOAD OR REPLACE BASKETS b FROM $path; FROM b", {"path": path}).fetchall()
        == db.execute("FROM t").fetchall()
    )


@pytest.mark.parametrize("number", [2**53 + 1, -(2**63) - 1, 10**30 + 1])
def test_whole_numbers_stay_exact(db, folder, number):
    query = f"SELECT {number}::HUGEINT AS x, [x] AS xs, NULL::HUGEINT AS nothing, 1.5 AS other"
    db.execute(f"COPY ({query}) TO 'a.parquet'; COPY ({query}) TO 'parts' (FORMAT parquet, PARTITION_BY (other))")
    for source in (f"({query})", "'a.parquet'", "'parts/*/*.parquet'"):
        frame = db.execute(f"FROM {source}").df()
        assert (int(frame.x[0]), int(frame["xs"][0][0])) == (number, number)
        assert frame.nothing.isna().all()
    assert db.execute("SELECT sum(i) AS n FROM range(3) r(i)").df().n.dtype == "int64"


def test_a_double_keeps_its_last_digit_in_a_workbook(db, folder):
    values = [0.1 + 0.2, math.nextafter(1e15, 0), 5e-324, 1.2345678901234567e300]
    assert db.execute("COPY (SELECT unnest($v) AS x) TO 'a.xlsx'; FROM 'a.xlsx'", {"v": values}).fetchall() == [
        (x,) for x in values
    ]


FORMULAS = "SELECT unnest(['=1+1', '''@a', ' -x', 'a=b', '''a']) AS \"+v\", -2 AS n"
ESCAPED = ["'+v,n", "'=1+1,-2", "''@a,-2", "' -x,-2", "a=b,-2", "'a,-2"]


@pytest.mark.parametrize(
    ("target", "file"),
    [
        ("'f.csv'", "f.csv"),
        ("f.txt", "f.txt"),
        ("('f' || '.csv') CSV HEADER", "f.csv"),
        ("'d' (PER_THREAD_OUTPUT)", "d/data_0.csv"),
    ],
)
def test_a_formula_gets_an_apostrophe(db, folder, target, file):
    db.execute(f"COPY ({FORMULAS}) TO {target}")
    assert Path(file).read_text().splitlines() == ESCAPED
    assert db.execute(f"SELECT #1 FROM read_csv('{file}', quote = '\"') LIMIT 1").fetchall() == [("'=1+1",)]


def test_escape_formulas_turns_both_off(db, folder, shell):
    assert shell("--format", "csv", "-c", FORMULAS)[1].splitlines() == ESCAPED
    assert shell("--format", "csv", "-c", f"SET escape_formulas = false; {FORMULAS}")[1].splitlines()[:2] == [
        "+v,n",
        "=1+1,-2",
    ]
    db.execute(f"SET escape_formulas = false; COPY ({FORMULAS}) TO 'f.csv'")
    assert Path("f.csv").read_text().splitlines()[:3] == ["+v,n", "=1+1,-2", "'@a,-2"]
    for statement, second in [("SELECT 1", "'@a"), ("RESET escape_formulas", "@a")]:
        db.execute(f"{statement}; LOAD OR REPLACE TABLE t FROM 'f.csv'")
        assert db.execute("FROM t").fetchall()[1][0] == db.execute("FROM 'f.csv'").fetchall()[1][0] == second


@pytest.mark.parametrize(
    "statement",
    [
        "COPY (SELECT 1) TO 'data/o.svg'",
        "COPY (SELECT 1) TO 'data/o.svg.wal'",
        "COPY (SELECT 1) TO ('data/../data/o' || '.svg') (RETURN_FILES)",
        "COPY (SELECT 1 AS a, 2) TO 'data' (PARTITION_BY (a), OVERWRITE)",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO ('data/o' || '.svg')",
        "PREPARE p AS COPY (SELECT 1) TO 'data/o.svg'; EXECUTE p",
        "PLOT (SELECT 'a' AS x, 1 AS y) TO 'data/o.svg'",
    ],
)
def test_an_attached_database_is_never_written_over(db, folder, statement):
    Path("data").mkdir()
    db.execute("ATTACH 'data/o.svg' AS o; CREATE TABLE o.k AS SELECT 1; DETACH o; ATTACH 'data/o.svg' AS o (READ_ONLY)")
    with pytest.raises(mql.Error, match=r"(open|attached) database"):
        db.execute(statement)
    assert db.execute("DETACH o; ATTACH 'data/o.svg' AS o; FROM o.k").fetchall() == [(1,)]


def test_a_workbook_keeps_its_other_sheets(db, folder):
    db.execute("COPY (SELECT 1 AS x) TO 'b.xlsx' (SHEET 'First'); COPY (SELECT 2 AS x) TO 'b.xlsx' (SHEET 'first')")
    for options in ("", "(SHEET 'Second')", "(OVERWRITE false)"):
        with pytest.raises(mql.Error, match=r"(?s)sheet first.*OVERWRITE"):
            db.execute(f"COPY (SELECT 3 AS x) TO 'b.xlsx' {options}")
    assert db.execute("FROM 'b.xlsx'").fetchall() == [(2,)]
    assert db.execute("COPY (SELECT 3 AS x) TO 'b.xlsx' (OVERWRITE); FROM 'b.xlsx'").fetchall() == [(3,)]
