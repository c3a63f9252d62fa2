"""xlsx in and out."""

import zipfile
from datetime import date, datetime, time
from pathlib import Path

import pytest
from python_calamine import CalamineWorkbook
from xlsxwriter import Workbook

import mql


def save(path="f.xlsx", corner=(0, 0), **sheets):
    with Workbook(path, {"default_date_format": "dd/mm/yyyy hh:mm"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for number, row in enumerate(rows, corner[0]):
                sheet.write_row(number, corner[1], row)


def cells(path="out.xlsx"):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()


@pytest.mark.parametrize("corner", [(0, 0), (2, 1)])
def test_a_sheet_is_read_by_the_rules_for_text(db, folder, corner):
    rows = [
        ["Sales in May"],
        [],
        ["id", " code ", "price", "typed", "day", "at", "ok"],
        [1, "007", 1.234, "2,5", date(2025, 4, 3), datetime(2025, 4, 3), True],
        [],
        [2, 7, 2.125, "1.000", date(2025, 4, 5), datetime(2025, 4, 3, 8, 30), False],
        ["Total", None, 3.359],
    ]
    save(corner=corner, Sales=rows)
    result = db.execute("FROM 'f.xlsx'")
    assert result.columns == ["id", "code", "price", "typed", "day", "at", "ok"]
    assert result.fetchall() == [
        (1, "007", 1.234, 2.5, date(2025, 4, 3), datetime(2025, 4, 3), True),
        (2, "7", 2.125, 1000.0, date(2025, 4, 5), datetime(2025, 4, 3, 8, 30), False),
    ]
    assert "Total" in " ".join(result.notes)


def test_sheets_are_chosen_and_the_others_named(db, folder):
    save(Blank=[], About=[["Notes"], ["Exported from the till"]], May=[["a"], [5]], June=[["a"], [6]])
    assert "June" in " ".join(db.execute("LOAD TABLE t FROM 'f.xlsx'").notes)
    assert db.execute("FROM t").fetchall() == [(5,)]
    for sheet in ("'june'", "4"):
        assert db.execute(f"LOAD OR REPLACE TABLE t FROM 'f.xlsx' WITH SHEET {sheet}; FROM t").fetchall() == [(6,)]
    with pytest.raises(mql.Error, match="did you mean June"):
        db.execute("LOAD OR REPLACE TABLE t FROM 'f.xlsx' WITH SHEET 'Juen'")


def test_a_cell_merged_down_a_column_counts_in_each_row(db, folder):
    with Workbook("f.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(1, 2, ["receipt", "item"])
        sheet.merge_range(2, 2, 3, 2, 111)
        sheet.write_column(2, 3, ["pen", "ink", "milk"])
    assert db.execute("SELECT receipt, item FROM 'f.xlsx'").fetchall() == [(111, "pen"), (111, "ink"), (None, "milk")]


def test_skip_counts_the_rows_that_excel_shows(db, folder):
    save(corner=(2, 1), Only=[["x", "y"], ["a", "b"], [1, 2]])
    assert db.execute("LOAD TABLE t FROM 'f.xlsx' WITH SKIP 3; SELECT a, b FROM t").fetchall() == [(1, 2)]


def test_baskets_and_misnamed_files(db, folder):
    save("f.csv", Baskets=[["green tea"], ["salt, coarse", "jam"]])
    Path("text.xlsx").write_text("a\n1\n")
    assert db.execute("LOAD BASKETS b FROM 'f.csv'; SELECT items FROM b").fetchall() == [
        (["green tea"],),
        (["salt, coarse", "jam"],),
    ]
    assert db.execute("FROM 'text.xlsx'").fetchall() == [(1,)]


def test_what_is_not_a_usable_workbook_is_refused(db, folder):
    with zipfile.ZipFile("archive.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<a letter, say/>")
    save("empty.xlsx", Blank=[])
    with Workbook("vast.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write(0, 0, 1)
        sheet.write(1_000_000, 16_000, 1)
    Path("cut.xlsx").write_bytes(Path("empty.xlsx").read_bytes()[:500])
    for name, words in {"archive": "workbook", "cut": "workbook", "empty": "empty", "vast": "too large"}.items():
        with pytest.raises(mql.Error, match=words):
            db.execute(f"FROM '{name}.xlsx'")


@pytest.mark.parametrize(
    ("sql", "cell"),
    [
        ("'=1+1'", "=1+1"),
        ("'007'", "007"),
        ("'http://example.org'", "http://example.org"),
        ("'<r><t>x</t></r>'", "<r><t>x</t></r>"),
        ("['ink', 'a, b']", "[ink, 'a, b']"),
        ("'inf'::DOUBLE", "inf"),
        ("999999999999999", 999999999999999.0),
        ("1000000000000001", "1000000000000001"),
        ("1.50", 1.5),
        ("0.12345678901234567890", "0.12345678901234567890"),
        ("true", True),
        ("DATE '2025-04-03'", date(2025, 4, 3)),
        ("DATE '1850-04-03'", "1850-04-03"),
        ("'infinity'::DATE", "infinity"),
        ("TIMESTAMP '2025-04-03 08:30:00'", datetime(2025, 4, 3, 8, 30)),
        ("TIME '08:30:00'", time(8, 30)),
        ("NULL", ""),
    ],
)
def test_a_written_cell_keeps_its_value(db, folder, sql, cell):
    db.execute(f"COPY (SELECT {sql} AS \"=name\", 1 AS last) TO 'out.xlsx'")
    assert cells() == [["=name", "last"], [cell, 1]]
    assert type(cells()[1][0]) is type(cell)


def test_rules_and_tables_are_written(shop, folder):
    shop.execute("COPY (MINE RULES FROM Purchases GROUP BY transid LIMIT 1) TO $file", {"file": "out.xlsx"})
    assert cells()[1][:3] == ["[ink]", "[pen]", 3]
    assert shop.execute(
        "COPY Purchases (date, qty) TO 'out.xlsx' (FORMAT xlsx, SHEET 'Till', OVERWRITE)"
    ).fetchall() == [(12,)]
    assert (
        shop.execute("LOAD TABLE back FROM 'out.xlsx' WITH SHEET 'Till'; FROM back").fetchall()
        == shop.execute("SELECT date, qty FROM Purchases").fetchall()
    )


@pytest.mark.parametrize(
    ("query", "words"), [("FROM range(10000000000)", "1,048,575 rows"), ("SELECT repeat('x', 40000)", "32,767")]
)
def test_what_a_sheet_cannot_hold_is_refused(db, folder, query, words):
    with pytest.raises(mql.Error, match=words):
        db.execute(f"COPY ({query}) TO 'out.xlsx'")
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["1.200", "3,50", 1.234], "", [1200, 3.5, 1.234]),
        (["1.200.000", 1.234, 2.5], "", [1_200_000, 1.234, 2.5]),
        (["1,200.5", 1.234], "", [1200.5, 1.234]),
        ([1.234, 2.125], "WITH DECIMAL ','", [1.234, 2.125]),
        (["3,500", 1.234, 1.5e-7, 2e20], "WITH DECIMAL ','", [3.5, 1.234, 1.5e-7, 2e20]),
    ],
)
def test_a_true_number_keeps_its_value_under_any_decimal_mark(db, folder, values, options, expected):
    save(corner=(1, 2), Only=[["item", "price"], *(["tea", value] for value in values)])
    rows = db.execute(f"LOAD TABLE t FROM 'f.xlsx' {options}; SELECT price FROM t").fetchall()
    assert [price for (price,) in rows] == expected


def test_a_damaged_sheet_is_an_error(db, folder):
    save(Only=[["a"], [1]])
    content = bytearray(Path("f.xlsx").read_bytes())
    at = content.find(b"xl/worksheets/sheet1.xml") + 24
    content[at : at + 30] = b"\xff" * 30
    Path("f.xlsx").write_bytes(content)
    with pytest.raises(mql.Error, match="cannot be read as a workbook"):
        db.execute("FROM 'f.xlsx'")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_web_page_named_as_a_workbook_is_refused(db, folder, encoding):
    Path("f.xls").write_text("\n<table><tr><td>1</td></tr></table>", encoding)
    with pytest.raises(mql.Error, match="is HTML"):
        db.execute("FROM 'f.xls'")


def test_a_merged_label_counts_in_each_row_and_a_merged_amount_once(db, folder):
    with Workbook("m.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row("B1", ["till", "item", "amount", "CustomerID", "day", "shop"])
        sheet.write_column("C2", ["tea", "jam"])
        for cells, value in {"B2:B3": 1, "D2:D3": 10, "E2:E3": 77, "G2:H3": "Leeds"}.items():
            sheet.merge_range(cells, value)
        sheet.merge_range("F2:F3", date(2025, 4, 25), workbook.add_format({"num_format": "yyyy-mm-dd"}))
    result = db.execute("FROM 'm.xlsx'")
    assert result.fetchall() == [
        (1, item, amount, 77, date(2025, 4, 25), "Leeds") for item, amount in (("tea", 10), ("jam", None))
    ]
    assert [note.split(" count")[0].split(" are")[0] for note in result.notes] == [
        "m.xlsx: the merged cells in columns B, E, F, G",
        "m.xlsx: the merged cells in column D",
    ]


def test_merged_names_over_a_second_header_row(db, folder):
    with Workbook("m.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for cells, value in {"A1:A2": "Region", "B1:C1": 2022, "D1:E1": 2023}.items():
            sheet.merge_range(cells, value)
        sheet.write_row("B2", ["men", "women"] * 2)
        sheet.write_row("A3", ["North", 1, 2, 3, 4])
    assert db.execute("FROM 'm.xlsx'").columns == ["Region", "2022 men", "2022 women", "2023 men", "2023 women"]


def ods_cell(value, rows=1):
    typed = f'"string"><text:p>{value}</text:p>' if isinstance(value, str) else f'"float" office:value="{value}">'
    return f'<table:table-cell table:number-rows-spanned="{rows}" office:value-type={typed}</table:table-cell>'


def save_ods(*rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile("f.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="A">{table}'
            "</table:table></office:spreadsheet></office:body></office:document-content>",
        )


def test_an_ods_file_with_merged_cells(db, folder):
    save_ods(
        ods_cell("item") + ods_cell("shop") + ods_cell("paid"),
        ods_cell("007") + ods_cell("Leeds", 2) + ods_cell(2.5, 2),
        ods_cell("jam") + "<table:covered-table-cell/>" * 2,
    )
    assert db.execute("FROM 'f.ods'").fetchall() == [("007", "Leeds", 2.5), ("jam", "Leeds", None)]


def test_midnights_in_an_ods_file_are_dates(db, folder):
    save_ods(ods_cell("day"), '<table:table-cell office:value-type="date" office:date-value="2025-04-03T00:00:00"/>')
    assert db.execute("FROM 'f.ods'").fetchall() == [(date(2025, 4, 3),)]


def test_a_damaged_merge_in_an_ods_file_is_an_error(db, folder):
    save_ods(ods_cell("item", "two"), ods_cell("jam"))
    with pytest.raises(mql.Error, match="the sheet A is damaged"):
        db.execute("FROM 'f.ods'")


def test_a_tall_title_and_merged_blanks_add_nothing(db, folder):
    with Workbook("f.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.merge_range("A1:B2", "Sales in May")
        sheet.merge_range("D4:D5", "", workbook.add_format())
        for number, row in enumerate([["item", "qty"], ["tea", 1], ["jam", 2]], 2):
            sheet.write_row(number, 0, row)
    result = db.execute("FROM 'f.xlsx'")
    assert (result.columns, result.fetchall()) == (["item", "qty"], [("tea", 1), ("jam", 2)])
    assert list(result.notes) == ['f.xlsx: set aside 1 title row: "Sales in May" (SKIP 0 keeps all)']


def test_an_empty_sheet_is_named(db, folder):
    save(Blank=[], May=[["a"], [5]])
    with pytest.raises(mql.Error, match="the sheet Blank is empty") as raised:
        db.execute("LOAD TABLE t FROM 'f.xlsx' WITH SHEET 'blank'")
    assert "May" in raised.value.hint


def test_a_duration_is_read_as_hours_minutes_and_seconds(db, folder):
    with Workbook("f.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["took", 1.5 + 61 / 86400, 0.25], workbook.add_format({"num_format": "[h]:mm:ss"}))
    assert db.execute("FROM 'f.xlsx'").fetchall() == [("36:01:01",), ("6:00:00",)]
