"""Each quick way of reading a plain file gives what the general way gives."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.data.files import fields, json_lines, series_lines, words
from mql.data.files.spellings import all_spellings, is_missing, shapes_of

NEVER = 1 << 60


def outcome(db, kind, file, options=""):
    try:
        notes = db.execute(f"LOAD OR REPLACE {kind} t FROM '{file}' {options and 'WITH ' + options}").notes
    except mql.Error as error:
        return error.message, error.hint
    return notes, repr(db.execute("FROM t").fetchall())


def strewn(data, rows, strays):
    """With up to two values replaced."""
    for _ in range(data.draw(st.integers(0, 2))):
        if row := data.draw(st.sampled_from(rows)):
            row[data.draw(st.integers(0, len(row) - 1))] = data.draw(st.sampled_from(strays))
    return rows


def lines_of(values, shortest=0):
    return st.lists(st.lists(st.sampled_from(values), min_size=shortest, max_size=5), min_size=2, max_size=8)


@given(st.text("0123456789.,-+eE $", min_size=1, max_size=7))
def test_a_shape_is_spelt_as_its_number_is(text):
    (shape,) = shapes_of([text])
    assert is_missing(shape) == is_missing(text)
    for one in all_spellings():
        assert not one.goes_by_shape or bool(one.fullmatch(shape)) == bool(one.fullmatch(text))


CELLS = [
    ["1", "-20", "0", "", "NA"],
    ["2.5", "1e-3", "7", "-0.125", "1.0e999"],
    ["2.5", "3.0", " 1.25", "nan"],
    ['"2,5"', "1", ""],
    ["2024-02-29", "2025-12-31", ""],
    ["2025-04-03 08:15", "2025-04-03T08:15:09.5", "2025-04-03"],
    ["25/04/2025", "03/04/2025 "],
    ["tea", '"a ""b"", c"', '"two\nlines"', " é\t", "'=1", '""', ""],
    [""],
]


@given(st.data(), st.lists(st.sampled_from(CELLS), min_size=2, max_size=5), st.booleans())
def test_a_table_in_blocks_of_arrow(db, folder, monkeypatch, data, columns, keeps_rows):
    rows = [[data.draw(st.sampled_from(values)) for values in columns] for _ in range(6)]
    strewn(data, rows, ["+3", "2.50", "x", '5"', '"a"b', ' "a"', "1,2", " ", "code0"])
    names = [f"code{at}" for at in range(len(columns))]
    rows.append(data.draw(st.sampled_from([rows[0], names, [], [""] * len(names)])))
    Path("f.csv").write_text("".join(",".join(row) + "\n" for row in [names, *rows, rows[1]]), "utf-8")
    monkeypatch.setattr(fields, "BLOCK_BYTES", data.draw(st.sampled_from([20, 1000])))
    monkeypatch.setattr(fields, "MOST_BYTES_TO_KEEP", NEVER if keeps_rows else 0)
    monkeypatch.setattr(fields, "_MANY_COLUMNS", 1)
    monkeypatch.setattr(fields, "TRY_SHORTCUT", True)
    quick = outcome(db, "TABLE", "f.csv")
    monkeypatch.setattr(fields, "TRY_SHORTCUT", False)
    assert quick == outcome(db, "TABLE", "f.csv")


def by_words_and_by_sql(db, monkeypatch, kind, options=""):
    monkeypatch.setattr(words, "BLOCK_BYTES", 12)
    for fewest in (0, NEVER):
        monkeypatch.setattr(words, "FEWEST_BYTES", fewest)
        yield outcome(db, kind, "f.txt", options)


@given(
    st.data(),
    lines_of(["1", "20", "-3", "0", "7"]) | lines_of(["tea", "é", "whole milk", "7"]),
    st.sampled_from([" ", ",", "\t", "; "]),
    st.sampled_from(["", "NULLS ['7', 'tea']"]),
)
def test_baskets_from_distinct_words(db, folder, monkeypatch, data, rows, delimiter, options):
    strewn(data, rows, ["", " ", "\u00a0", "007", "12345678901", '"a b"', "'=1", "@ITEM=1=tea", "a\tb"])
    Path("f.txt").write_text("".join(delimiter.join(row) + "\n" for row in rows), "utf-8")
    quick, general = by_words_and_by_sql(db, monkeypatch, "BASKETS", options)
    assert quick == general


@given(st.data(), lines_of(["1", "20 -1", "3 -1", "0", "4 -1 -1", "5 -2 6"], shortest=1))
def test_sequences_from_distinct_words(db, folder, monkeypatch, data, rows):
    rows = strewn(data, [[*row, "-2"] for row in rows], ["", "\t", "\n", "-1", "-2", "07", "12345678901", "<1>"])
    Path("f.txt").write_text("".join(" ".join(row) + "\n" for row in rows))
    quick, general = by_words_and_by_sql(db, monkeypatch, "SEQUENCES")
    assert quick == general


@given(
    st.data(),
    lines_of(["1", "-2.5", "1.5e-03", "007"], shortest=2),
    st.sampled_from([" ", "  ", ",", " , ", "\t"]),
    st.sampled_from(["", "@data\n"]),
)
def test_series_of_plain_numbers(db, folder, monkeypatch, data, rows, delimiter, start):
    strewn(data, rows, ["", "NaN", "?", "x", '"3"', "1e999"])
    Path("f.txt").write_text(start + "".join(delimiter.join(row) + "\n" for row in rows))
    monkeypatch.setattr(series_lines, "TRY_SHORTCUT", True)
    quick = outcome(db, "SERIES", "f.txt")
    monkeypatch.setattr(series_lines, "TRY_SHORTCUT", False)
    assert quick == outcome(db, "SERIES", "f.txt")


VALUES = [1, -1, 2.5, True, "a\n😀", "2024-02-29", "2025-04-03T08:15:09Z", "2025-04-03 08:15:09.25", [1, 2], ["a"]]
ODD_VALUES = [None, [], [None], [2.5], 2**63, "2023-02-29", "2025-04-03 08:15:09", "1", {"a": 1}]


@given(st.data(), st.lists(st.sampled_from(VALUES), min_size=1, max_size=3))
def test_json_lines_whose_first_show_the_types(db, folder, monkeypatch, data, values):
    rows = strewn(data, [list(values) for _ in range(4)], VALUES + ODD_VALUES)
    objects = [dict(zip(["a", "é b", "c"], row, strict=False)) for row in rows]
    Path("f.jsonl").write_text("".join(json.dumps(one) + "\n" for one in objects))
    monkeypatch.setattr(json_lines, "SAMPLE_ROWS", 2)
    monkeypatch.setattr(json_lines, "FEWEST_BYTES", 0)
    quick = outcome(db, "TABLE", "f.jsonl")
    monkeypatch.setattr(json_lines, "FEWEST_BYTES", NEVER)
    assert quick == outcome(db, "TABLE", "f.jsonl")


@pytest.mark.parametrize("delimiter", ",;")
def test_a_small_table_is_parsed_once(db, folder, delimiter):
    Path("f.csv").write_text(f"n{delimiter}name\n1{delimiter}O'Brien\nNA{delimiter}b\n")
    assert "read_csv" not in str(db.execute("EXPLAIN FROM 'f.csv'").fetchall()).lower()


def test_reading_a_table_imports_neither_numba_nor_pandas(folder):
    Path("f.csv").write_text('n,x,day,name\n1,2.5,2024-02-29," a"\n,,,\nNA,3,,"b, c"\n')
    script = (
        "import sys, mql; mql.connect().execute(\"FROM 'f.csv' WHERE x > 2\"); "
        "print({'numba', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
