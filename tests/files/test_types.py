"""A column's type comes from all of its values, and never changes one."""

import csv
from datetime import UTC, date, datetime, time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.data.files import delimited, fields

APRIL = [date(2025, 4, 3), date(2025, 4, 25)]


@pytest.fixture
def read(db, folder):
    def run(values, options="", beside="x"):
        lines = [f"{value}\t{beside}\n" for value in values.split("|")]
        Path("f.tsv").write_text("v\tother\n" + "".join(lines), "utf-8")
        notes = db.execute(f"LOAD TABLE t FROM 'f.tsv' {options and 'WITH ' + options}").notes
        return [value for (value,) in db.execute("SELECT v FROM t").fetchall()], "\n".join(notes)

    return run


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("1|-2|+3|", [1, -2, 3, None]),
        ("9223372036854775807|1", [2**63 - 1, 1]),
        ("9223372036854775808|1", [2**63, 1]),
        ("1|2.6|1e-3|.5|1E5", [1.0, 2.6, 0.001, 0.5, 1e5]),
        ("3|NA|N/A|null|?|-|.|NaN|4.5", [3.0, *[None] * 7, 4.5]),
        ("3|NA|-|.|****", [3, None, None, None, None]),
        ("TRUE|false|", [True, False, None]),
        ("1.234|2.500", [1.234, 2.5]),
        ("1,234|1,012,412|-", [1234, 1012412, None]),
        ("1,234|2,5|-0,25", [1.234, 2.5, -0.25]),
        ("1.234|1.200,75", [1234.0, 1200.75]),
        ("1 234,5|1\u00a0000|1'000", [1234.5, 1000.0, 1000.0]),
        ("£1,200.50|-£3|£-4|(£5.00)|6|−7", [1200.5, -3.0, -4.0, -5.0, 6.0, -7.0]),
        ("2,50 €|1.000 €|N/A", [2.5, 1000.0, None]),
        ("$5|$12", [5, 12]),
        ("101 205|1 200|7", [101205, 1200, 7]),
        ("101\u00a0205|7", [101205, 7]),
        ("1.234|5", [1.234, 5.0]),
        ("3.25-|1,000.5|#DIV/0!|#VALUE!", [-3.25, 1000.5, None, None]),
        ('="007"|="12"', ["007", "12"]),
        ("2025-04-03|2025-4-25|NA", [*APRIL, None]),
        ("2025/04/03|2025/04/25", APRIL),
        ("03/04/2025|25/4/2025", APRIL),
        ("04/03/25|4/25/25", APRIL),
        ("03-04-2025|25-04-2025", APRIL),
        ("03.04.2025|05.04.2025", [date(2025, 4, 3), date(2025, 4, 5)]),
        ("April 3, 2025|25 Apr 2025", APRIL),
        ("03-Apr-25|Friday, 25th April 2025", APRIL),
        ("2025-04-03T08:26:01.5|2025-04-04", [datetime(2025, 4, 3, 8, 26, 1, 500000), datetime(2025, 4, 4)]),
        ("12/1/2010 8:26|12/13/2010 2:05:09 PM", [datetime(2010, 12, 1, 8, 26), datetime(2010, 12, 13, 14, 5, 9)]),
        ("2025-04-03T08:00:00+02:00|2025-04-03 06:00:00Z", [datetime(2025, 4, 3, 6, tzinfo=UTC)] * 2),
        ("9:05|18:00:30|7:15pm", [time(9, 5), time(18, 0, 30), time(19, 15)]),
        ("18.00.00|09.30.00", [time(18), time(9, 30)]),
    ],
)
def test_spellings(read, values, expected):
    found, _ = read(values)
    assert [(value, type(value)) for value in found] == [(value, type(value)) for value in expected]


@pytest.mark.parametrize(
    "values",
    [
        "007|7",
        "1E5|12",
        "C536379|536365",
        "yes|no",
        "NA|-",
        "NA|None|EU",
        "+4915112345678|+4930123456",
        "$5|€5",
        "12%|5%",
        "1.5|2,5",
        "1.2.10|1.3.11",
        "0.5|12345678901234567",
        "2025-02-28|2025-02-31",
        "13/04/2025|04/13/2025",
    ],
)
def test_what_only_looks_like_a_number_or_date_stays_text(read, values):
    assert read(values)[0] == values.split("|")


@pytest.mark.parametrize(("late", "last"), [("2.6", 2.6), ("005", "005"), ("1,000,000", 10**6), ("NA", None)])
def test_a_late_value_counts(read, late, last):
    assert read("5|" * 30_000 + late)[0][-1] == last


def test_a_stray_value_is_named(read):
    assert '"n/k"' in read("1|2|n/k|3|4")[1]


@pytest.mark.parametrize(
    ("values", "option", "evidence", "expected"),
    [
        ("1,234|2,500", "DECIMAL ','", "0,5", [1.234, 2.5]),
        ("1,234|2,500", "DECIMAL '.'", "0.5", [1234, 2500]),
        ("03/04/2025|05/04/2025", "DATES 'DMY'", "25/04/2025", [date(2025, 4, 3), date(2025, 4, 5)]),
        ("03/04/2025|05/04/2025", "DATES 'MDY'", "04/25/2025", [date(2025, 3, 4), date(2025, 5, 4)]),
    ],
)
def test_ambiguity_is_settled_only_by_an_option_or_the_file(db, read, values, option, evidence, expected):
    found, notes = read(values)
    assert found == values.split("|")
    assert option in notes
    db.execute("DROP TABLE t")
    assert read(values, options=option)[0] == expected
    db.execute("DROP TABLE t")
    assert read(values, beside=evidence)[0] == expected


COLUMN_VALUES = [
    ["1", "-20", "+3", "0"],
    ["1", "2.5", "1e-3", "1.", "inf", "1.234"],
    ["2,5", "1", "1,234"],
    ["2024-02-29", "2025-12-31", "2025-04-03 08:15", "2025-04-03T08:15:09.5"],
    ["2024-02-29", "2000-02-29"],
    ["03/04/2025", "25/04/2025"],
    ["tea", 'a "b" c', "a,b;c", "é", "true"],
    [""],
]
STRAYS = [
    "",
    " ",
    "NA",
    "nan",
    "-",
    "#DIV/0!",
    "007",
    "2.6",
    "2023-02-29",
    "2100-02-29",
    "x",
    "v0",
    "a\nb",
    '5"',
    "\u00a0",
]


@given(st.data(), st.lists(st.sampled_from(COLUMN_VALUES), min_size=2, max_size=4), st.sampled_from(",;\t"))
def test_the_shortcut_changes_nothing(db, folder, monkeypatch, data, columns, delimiter):
    rows = [[data.draw(st.sampled_from(values)) for values in columns] for _ in range(7)]
    if data.draw(st.booleans()):
        rows = [[*row, data.draw(st.sampled_from(["two\nlines", " 1,\n2 "]))] for row in rows]
    for _ in range(data.draw(st.integers(0, 2))):
        row, at = data.draw(st.sampled_from(rows[2:])), data.draw(st.integers(0, len(columns) - 1))
        row[at] = data.draw(st.sampled_from([*STRAYS, f" {row[at]}", f"{row[at]}  ", f"{row[at]}\u00a0"]))
    with open("f.csv", "w", encoding="utf-8", newline="") as file:
        quoting = data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(
            [[f"v{at}" for at in range(len(rows[0]))], *rows]
        )
    monkeypatch.setattr(delimited, "SAMPLE_LINES", 3)
    outcomes = []
    for shortcut in (True, False):
        monkeypatch.setattr(fields, "TRY_SHORTCUT", shortcut)
        notes = db.execute("LOAD OR REPLACE TABLE t FROM 'f.csv'").notes
        outcomes.append((notes, db.execute("FROM t").fetchall()))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("remark", ["one line", '"two\nlines"'])
@pytest.mark.parametrize("values", COLUMN_VALUES[:6], ids=lambda values: values[-1])
def test_spaces_around_a_value_change_nothing(db, folder, values, remark):
    def loaded(form):
        Path("f.csv").write_text("v;w\n" + "".join(f"{form.format(value)};{remark}\n" for value in values))
        return db.execute("FROM 'f.csv'").fetchall()

    clean = loaded("{}")
    assert not any(value is None or isinstance(value, str) for value, _ in clean)
    for form in (" {}", "{} ", "  {}   "):
        assert loaded(form) == clean


@pytest.mark.parametrize(
    ("values", "beside", "option", "expected"),
    [
        ("25/04/01|25/04/30", "x", "DATES 'YMD'", [date(2025, 4, 1), date(2025, 4, 30)]),
        ("25/04/01|25/04/30", "x", "DATES 'DMY'", [date(2001, 4, 25), date(2030, 4, 25)]),
        ("20-10-15|40-11-18", "x", "DATES 'YMD'", [date(2020, 10, 15), date(1940, 11, 18)]),
        ("101 205|101 300 412|205", "2.5", "DECIMAL '.'", [101205, 101300412, 205]),
        ("34 612 345 678|699 111 222", "2,5", "DECIMAL '.'", [34612345678, 699111222]),
        ("1.200|950|12.500", "x", "DECIMAL ','", [1200, 950, 12500]),
        ("1.200|5", "x", "DECIMAL '.'", [1.2, 5]),
    ],
)
def test_what_may_be_a_code_or_another_value_waits_for_an_option(db, read, values, beside, option, expected):
    found, notes = read(values, beside=beside)
    assert found == values.split("|")
    assert option in notes
    db.execute("DROP TABLE t")
    found, notes = read(values, option)
    assert found == expected
    assert "no column" not in notes


@pytest.mark.parametrize(("values", "option"), [("2.5|3.25", "DECIMAL ','"), ("25/04/2025", "DATES 'MDY'")])
def test_an_option_that_fits_no_column_is_noted(read, values, option):
    assert f"{option} was used for no column" in read(values, option)[1]


def test_the_files_of_a_pattern_agree_on_each_type(db, folder):
    Path("m1.csv").write_text("day,code,qty,price\n03/04/2025,A7,,1\n")
    Path("m2.csv").write_text("day,Code,qty,price\n25/04/2025,1.50,2,2.5\n")
    result = db.execute("FROM 'm*.csv'")
    assert result.fetchall() == [(APRIL[0], "A7", None, 1.0), (APRIL[1], "1.50", 2, 2.5)]
    assert "kept code as text" in " ".join(result.notes)
    days = db.execute("LOAD TABLE t FROM 'm*.csv' WITH DATES 'DMY'; SELECT day FROM t").fetchall()
    assert [day for (day,) in days] == APRIL


@pytest.mark.parametrize("shortcut", [True, False])
@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y", "%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M:%S"])
def test_the_order_of_day_and_month_may_show_only_at_the_end(db, folder, monkeypatch, shortcut, spelling):
    monkeypatch.setattr(fields, "TRY_SHORTCUT", shortcut)
    moments = f"SELECT strftime(TIMESTAMP '2024-02-01' + INTERVAL (i * 14) MINUTE, '{spelling}') AS sold, i FROM range(2950) r(i)"
    db.execute(f"COPY ({moments}) TO 'dates.csv'")
    expected = db.execute(f"SELECT strptime(sold, '{spelling}') FROM ({moments})").fetchall()
    assert db.execute("SELECT sold::TIMESTAMP FROM 'dates.csv'").fetchall() == expected


def test_a_number_among_nulls_is_null_in_any_spelling(db, folder):
    Path("f.csv").write_text("a;b;c\n2,5;-200;-200,0\n-200,0;7;x\n-200;8;-200\n")
    db.execute("LOAD TABLE t FROM 'f.csv' WITH NULLS '-200'")
    assert db.execute("FROM t").fetchall() == [(2.5, None, "-200,0"), (None, 7, "x"), (None, 8, None)]
    Path("f.txt").write_text("1 2.5 -200.0 3\n")
    db.execute("LOAD SERIES s FROM 'f.txt' WITH NULLS '-200'")
    assert db.execute("SELECT points FROM s").fetchall() == [([2.5, None, 3],)]


def test_a_mark_that_is_null_among_numbers_is_pointed_out_in_text(db, folder):
    Path("f.csv").write_text("mass,sex\n3750,male\nNA,NA\n3800,female\n")
    assert db.execute("FROM 'f.csv'").notes == ["f.csv: kept NA as text in sex (NULLS 'NA' makes it NULL)"]


def test_a_row_of_marks_for_null_is_a_row(db, folder):
    Path("f.csv").write_text("v,w\n1,a\n-200,-200\n,\n3,b\n")
    assert db.execute("LOAD TABLE t FROM 'f.csv' WITH NULLS '-200'; FROM t").fetchall() == [
        (1, "a"),
        (None, None),
        (3, "b"),
    ]
    Path("f.txt").write_text("a,b\nNA,NA\n,\nb,NA\n")
    baskets = db.execute("LOAD BASKETS b FROM 'f.txt' WITH NULLS 'NA'; SELECT items FROM b").fetchall()
    assert baskets == [(["a", "b"],), ([],), (["b"],)]


def test_quoted_lists_do_not_turn_decimals_into_thousands(db, folder):
    Path("f.csv").write_text('lat,tags\n51.507,"1,2"\n48.857,"3"\n-33.868,"7,12"\n')
    result = db.execute("SELECT lat FROM 'f.csv'")
    assert result.fetchall()[0] == ("51.507",) and "DECIMAL '.'" in result.notes[0]


def loaded(db, content, options=""):
    Path("f.csv").write_text(content)
    notes = db.execute(f"LOAD OR REPLACE TABLE t FROM 'f.csv' {options and 'WITH ' + options}").notes
    return [value for (value,) in db.execute("SELECT #2 FROM t").fetchall()], " ".join(notes)


def test_text_keeps_a_column_as_written(db, folder):
    assert loaded(db, "k,V\n1,2.50\n2,NA\n", "TEXT ['v']")[0] == ["2.50", "NA"]
    with pytest.raises(mql.Error, match="did you mean zip"):
        loaded(db, "k,zip\n1,2\n", "TEXT 'zips'")


@pytest.mark.parametrize("shortcut", [True, False])
@pytest.mark.parametrize("between", [0, 3000])
@pytest.mark.parametrize(("first", "last"), [("250.1", "250.10"), ("2.50", "2.5"), ("7", "7.0"), ("7.0", "7.000")])
def test_two_spellings_of_one_number(db, folder, monkeypatch, shortcut, between, first, last):
    monkeypatch.setattr(fields, "TRY_SHORTCUT", shortcut)
    rows = f"1,{first}\n" * (between + 1) + f"2,{last}\n"
    assert loaded(db, "k,diag_1\n" + rows)[0][-2:] == [first, last]
    values, notes = loaded(db, "k,price\n" + rows)
    assert values[-1] == float(last)
    assert "TEXT 'price'" in notes
    values, notes = loaded(db, "k,code\n" + rows.replace(f"2,{last}", "2,1.2500"))
    assert values[-1] == 1.25
    assert "TEXT" not in notes


@pytest.mark.parametrize(
    ("written", "options", "values"),
    [
        ("1949-01|1949-12|NA", "", [date(1949, 1, 1), date(1949, 12, 1), None]),
        ("Jan 1949|September 1950|...", "", [date(1949, 1, 1), date(1950, 9, 1), None]),
        ("2010-11|2010-12", "", [date(2010, 11, 1), date(2010, 12, 1)]),
        ("2009-10|2010-11", "", ["2009-10", "2010-11"]),
        ("25/04/40|25/04/39", "DATES 'DMY'", [date(1940, 4, 25), date(2039, 4, 25)]),
        ("25/04/68|25/04/69", "DATES 'DMY' YEARS 1969", [date(2068, 4, 25), date(1969, 4, 25)]),
        ("25 Apr 55|25 Apr 2055|29 Feb 00", "", [date(1955, 4, 25), date(2055, 4, 25), date(2000, 2, 29)]),
    ],
)
def test_months_and_short_years(db, folder, written, options, values):
    assert loaded(db, "k,when\n" + "".join(f"1,{value}\n" for value in written.split("|")), options)[0] == values


def test_a_note_gives_the_span_of_short_years(db, folder):
    Path("f.csv").write_text("k,born\n1,4/25/55 10:30\n2,1/13/02\n")
    (note,) = db.execute("FROM 'f.csv'").notes
    assert "1955 to 2002" in note
    assert "YEARS" in note


def test_the_files_of_a_pattern_pool_their_evidence(db, folder):
    Path("m1.csv").write_text("day,price,code\n03/04/2025,1.234,250.1\n")
    Path("m2.csv").write_text('day,price,code\n25/04/2025,"1.200,5",250.10\n')
    assert db.execute("SELECT day, price FROM 'm*.csv'").fetchall() == [(APRIL[0], 1234), (APRIL[1], 1200.5)]
    assert db.execute("SELECT code FROM 'm*.csv'").fetchall() == [("250.1",), ("250.10",)]
    Path("m3.csv").write_text("day\n04/25/2025\n")
    assert db.execute("SELECT day FROM 'm*.csv' LIMIT 1").fetchall() == [("03/04/2025",)]


@pytest.mark.parametrize("whole", ["7", "7.0"])
def test_prices_with_a_rare_whole_number_need_no_pass_for_second_spellings(read, monkeypatch, whole):
    monkeypatch.delattr(fields.Fields, "twins")
    values = [*(f"{number}.25" for number in range(300)), whole]
    assert read("|".join(values))[0] == list(map(float, values))
