"""COPY ... TO."""

import json
import re
import stat
import zipfile
from datetime import date, datetime, time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

import mql
from mql.data.files import xlsx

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


@pytest.mark.parametrize("name", ["out.csv.zip", "out.csv.bz2", "out.json.XZ", "out.tar.gz", "out.xlsx.gz"])
def test_a_name_that_promises_another_packing_is_refused(db, folder, name):
    with pytest.raises(mql.Error, match="end the name with"):
        db.execute(f"COPY (SELECT 1) TO '{name}'")
    assert not list(folder.iterdir())


def cells_of(path):
    with CalamineWorkbook.from_path(path) as workbook:
        return workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("0.1::DOUBLE + 0.2", 0.30000000000000004),
        ("-1e308", "-1e+308"),
        ("-999999999999999", -999999999999999.0),
        ("1000000000000000", "1000000000000000"),
        ("1000000000000000::HUGEINT", "1000000000000000"),
        ("0.000000123456789012345000", 1.23456789012345e-7),
        ("1.234567890123456", "1.234567890123456"),
        ("DATE '1900-03-01'", date(1900, 3, 1)),
        ("DATE '1900-02-28'", "1900-02-28"),
        ("TIMESTAMP '2025-04-03 23:59:59.999'", datetime(2025, 4, 3, 23, 59, 59, 999000)),
        ("TIMESTAMP '2025-04-03 01:02:03.0004'", "2025-04-03 01:02:03.0004"),
        ("TIME '01:02:03.5'", time(1, 2, 3, 500000)),
        ("TIME '24:00:00'", "24:00:00"),
        ("['a, b', '=1']", "['a, b', =1]"),
    ],
)
def test_a_cell_is_text_unless_excel_holds_the_value_exactly(db, folder, value, cell):
    db.execute(f"COPY (SELECT unnest([NULL, {value}]) AS x) TO 'out.xlsx'")
    assert cells_of("out.xlsx") == [["x"], [""], [cell]]


PIECES = ["_x0041", "_", "\r", "\0", "\n", " ", "<", "&amp;", "\uffff", "é", "=1"]
TEXTS = st.none() | st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


@given(st.lists(st.tuples(TEXTS, st.none() | st.floats(-1e307, 1e307), TEXTS), max_size=8), st.sampled_from([3, 99]))
def test_each_cell_of_a_sheet_has_its_value_and_its_place(db, tmp_path_factory, rows, at_once):
    path = tmp_path_factory.getbasetemp() / "cells.xlsx"
    given = {name: [row[at] for row in rows] for at, name in enumerate("abc")}
    query = "SELECT unnest($a::VARCHAR[]) AS a, unnest($b::DOUBLE[]) AS b, unnest($c::VARCHAR[]) AS c"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xlsx, "_CELLS_AT_ONCE", at_once)
        db.execute(f"COPY ({query}) TO $path", {**given, "path": path})

    def value_of(cell):
        text = "".join(cell.itertext())
        return re.sub("_x([0-9A-F]{4})_", lambda code: chr(int(code[1], 16)), text) if cell.get("t") else float(text)

    with zipfile.ZipFile(path) as archive:
        cells = ElementTree.fromstring(archive.read("xl/worksheets/sheet1.xml")).findall(".//{*}c")
    assert [(cell.get("r"), value_of(cell)) for cell in cells] == [
        (f"{letter}{number}", value)
        for number, row in enumerate([("a", "b", "c"), *rows], 1)
        for letter, value in zip("ABC", row, strict=True)
        if value is not None
    ]


def test_a_sheet_too_large_for_a_plain_zip_is_written_whole(db, folder, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 5000)
    db.execute("COPY (FROM range(500)) TO 'out.xlsx'")
    assert cells_of("out.xlsx")[1:] == [[number] for number in range(500)]


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("(SELECT repeat('é', 32766 + range) FROM range(4)) TO 'out.xlsx'", "row 3 is longer"),
        ("(SELECT 1) TO 'out.xlsx' (SHEET 'a/b')", "cannot be named"),
        (f"(SELECT 1) TO 'out.xlsx' (SHEET '{'a' * 32}')", "cannot be named"),
    ],
)
def test_what_a_workbook_cannot_hold_is_refused(db, folder, rest, words):
    with pytest.raises(mql.Error, match=words):
        db.execute(f"COPY {rest}")
    assert not list(folder.iterdir())
