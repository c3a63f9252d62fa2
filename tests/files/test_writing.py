"""COPY ... TO."""

import json
import stat
from pathlib import Path

import pytest

import mql

RULES = "(MINE RULES FROM Purchases GROUP BY transid WITH SUPPORT 0.5 HAVING lhs = ['juice'] AND rhs = ['ink', 'pen'])"


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_csv_lists_are_readable(shop, folder):
    shop.execute(f"COPY {RULES} TO 'out.csv' (DELIMITER ';')")
    assert Path("out.csv").read_text().splitlines()[1].startswith("[juice];[ink, pen];2;0.5;1.0;")


def test_json_is_valid_where_conviction_is_infinite(shop, folder):
    shop.execute(f"COPY {RULES} TO 'out.json'; COPY {RULES} TO 'out.jsonl'; COPY {RULES} TO 'lines.json' (ARRAY false)")
    (rule,) = strict_json(Path("out.json").read_text())
    assert (rule["rhs"], rule["support"], rule["conviction"]) == (["ink", "pen"], 0.5, "Infinity")
    assert strict_json(Path("out.jsonl").read_text()) == strict_json(Path("lines.json").read_text()) == rule
    assert shop.execute("SELECT lhs, count FROM 'out.json'").fetchall() == [(["juice"], 2)]


def test_json_is_valid_at_any_depth(db, folder):
    db.execute(
        "CREATE TABLE t AS SELECT [{'a b': ['nan'::FLOAT, NULL, 1]}, NULL] AS x, MAP {'k': '-inf'::DOUBLE} AS m, 'NaN' AS s"
    )
    db.execute("COPY t TO 'out.json' (FORMAT json)")
    assert strict_json(Path("out.json").read_text()) == [
        {"x": [{"a b": ["NaN", None, 1]}, None], "m": {"k": "-Infinity"}, "s": "NaN"}
    ]


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet", "out.json", "out.xlsx"])
def test_a_table_comes_back_as_it_went(shop, folder, name):
    shop.execute(f"COPY Purchases TO '{name}'; LOAD TABLE back FROM '{name}'")
    assert shop.execute("FROM back").fetchall() == shop.execute("FROM Purchases").fetchall()


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.json", "out.xlsx"])
def test_a_failed_export_leaves_the_file_as_it_was(db, folder, name):
    Path(name).write_text("precious")
    Path(f"tmp_{name}").write_text("also precious")
    with pytest.raises(mql.Error, match="late"):
        db.execute(f"COPY (SELECT if(range < 300000, range, error('late')) FROM range(400000)) TO '{name}'")
    assert {path.read_text() for path in folder.iterdir()} == {"precious", "also precious"}


def test_replacing_a_file_keeps_its_link_and_permissions(db, folder):
    Path("real.csv").touch(0o600)
    Path("link.csv").symlink_to("real.csv")
    db.execute("COPY (SELECT 1 AS a) TO 'link.csv'")
    assert (Path("real.csv").read_text(), stat.S_IMODE(Path("real.csv").stat().st_mode)) == ("a\n1\n", 0o600)


@pytest.mark.parametrize(
    ("target", "words"), [("a.duckdb", "open database"), (".", "folder"), ("no/such.csv", "cannot write")]
)
def test_a_wrong_target_is_refused(folder, target, words):
    with mql.connect("a.duckdb") as db, pytest.raises(mql.Error, match=words):
        db.execute(f"COPY (SELECT 1) TO '{target}'")


def test_the_rest_of_copy_is_still_duckdb_s(shop, folder):
    shop.execute("COPY Purchases TO 'parts' (FORMAT parquet, PARTITION_BY (item))")
    shop.execute("COPY Purchases TO 'p.csv' WITH DELIMITER '|' CSV HEADER; COPY Purchases FROM 'p.csv' (DELIMITER '|')")
    assert len(list(Path("parts").iterdir())) == 4
    assert len(shop.execute("FROM Purchases")) == 24


@pytest.mark.parametrize(
    ("options", "expected"), [("", "a\tb\n1\t2\n"), ("(HEADER false)", "1\t2\n"), ("(SEP ';')", "a;b\n1;2\n")]
)
def test_tsv_is_separated_by_tabs(db, folder, options, expected):
    db.execute(f"COPY (SELECT 1 AS a, 2 AS b) TO 'out.tsv' {options}")
    assert Path("out.tsv").read_text() == expected


def test_an_old_workbook_is_refused(db, folder):
    with pytest.raises(mql.Error, match=r"write an \.xlsx"):
        db.execute("COPY (SELECT 1) TO 'out.xls'")
    assert not Path("out.xls").exists()


def test_infinities_in_json_do_not_come_back_as_dates(db, folder):
    db.execute("CREATE TABLE t AS SELECT unnest(['inf', '-inf', NULL])::DOUBLE AS x, DATE '2025-04-03' AS day")
    db.execute("COPY t TO 'out.json'; LOAD TABLE back FROM 'out.json'")
    assert db.execute("FROM back").fetchall() == db.execute("FROM t").fetchall()


def test_a_file_that_may_not_be_written_is_not_replaced(db, folder, monkeypatch):
    Path("kept.csv").write_text("old")
    monkeypatch.setattr("os.access", lambda *_: False)  # A file's mode would not stop root.
    with pytest.raises(mql.Error, match="Permission denied"):
        db.execute("COPY (SELECT 1) TO 'kept.csv'")
    assert Path("kept.csv").read_text() == "old"
