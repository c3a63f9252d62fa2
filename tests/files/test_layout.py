"""Telling a file's data from what stands around it: no real row is lost, and a doubt is told."""

from pathlib import Path

import pytest

import mql
from mql.data.files import fields

NUMBERED = "id,item,qty\n1,milk,1\n2,bread,2\n3,tea,4\n"
NAMED = "item,colour,qty\nmug,red,1\ncap,blue,2\npen,red,4\n"
PAIRS = "item,qty\nmilk,1\nbread,2\ntea,4\n"
LONG = "item,qty\n" + "".join(f"item{at},2\n" for at in range(2000))


def cases(names, *rows):
    return pytest.mark.parametrize(names, rows, ids=lambda value: str(value)[-24:])


@pytest.fixture
def load(db, folder):
    def run(content, options="", kind="TABLE"):
        Path("f.csv").write_bytes(content.encode())
        notes = db.execute(f"LOAD OR REPLACE {kind} t FROM 'f.csv' {options and 'WITH ' + options}").notes
        result = db.execute("FROM t")
        return result.columns, result.fetchall(), "\n".join(notes)

    return run


@cases(
    "content",
    NAMED + "Printed mug,,3\n",
    NAMED + "Created folder,,3\n",
    NAMED + "End of the Road,black,\n",
    NAMED + "\nCy Dunn,,\n",
    NUMBERED + "GIFT CARD,,5\n",
    NAMED + "Total,,55\n",
    NAMED + "Total,,\n",
    NAMED + "Total,green,7\n",
    "Store:,Leeds\nDay:,Monday\nTill:,4\n",
    "brand,city\nShell,Leeds\nEsso,York\nTotal,\n",
    LONG + "Total,9000\n",
    PAIRS + "Total Greek Yoghurt,900\n",
    LONG + "Total Greek Yoghurt,900\n",
    LONG + ",900\n",
    *(f"x,y\n{row}\n1,5\n2,6\n" for row in ("control,ND", "<0.5,<0.5", "C536379,", "Inf,Inf", "A,absent")),
    "customer,items,,,\nAnn,milk,bread,eggs,tea\nBob,jam,ham,oil,salt\n",
    "items,,\nmilk,bread,tea\njam,tea,oil\n",
    "tags\na|b\nc|d\n",
    "Film genres\na;b\nc;a\n",
)
def test_every_real_row_is_kept(load, content):
    _, rows, notes = load(content)
    assert len(rows) == len([line for line in content.splitlines() if line]) - 1
    assert "set aside" not in notes


@cases(
    ("clean", "footer"),
    (PAIRS, "Total,7\nAverage,2.33\n"),
    (PAIRS, "Total,7\nThank you\n"),
    (PAIRS, "Total sales,7\n"),
    (PAIRS, "Subtotal,7\nVAT,1.4\nTotal,8.4\n"),
    (PAIRS, "Exported on 2025-05-01\n"),
    (PAIRS, "\nPrices include tax\n"),
    (PAIRS, "\n(3 rows affected)\n\nCompletion time: 2025-01-02T10:00:00\n"),
    (NUMBERED, "Total,3 items,7\n"),
    (NAMED, "Total,,7\n"),
    (NUMBERED, "Total,,\n"),
    (LONG, "Total sales,4000\n"),
    (LONG, ",4000\n"),
)
def test_footers_are_set_aside_unless_skip_is_given(load, clean, footer):
    columns, rows, notes = load(clean + footer)
    assert (columns, rows) == load(clean)[:2]
    assert "SKIP 0 keeps" in notes
    assert len(load(clean + footer, "SKIP 0")[1]) == len(rows) + len([line for line in footer.splitlines() if line])


@cases(
    "content",
    " id | item\n----+------\n  1 | milk\n  2 | tea\n(2 rows)\n",
    "id,item\n--,----\n1,milk\n2,tea\n\n(2 rows affected)\n",
    "\ufeffid,item\n1,milk\n\ufeffid,item\n2,tea\n",
    '\ufeff"id","item"\n1,milk\n\ufeff"id","item"\n2,tea\n',
    "Store:,Leeds\nDate:,2025-01-02\n\nid,item\n1,milk\n2,tea\n",
    "Sales\nid,item\n1,milk\n2,tea\n",
    "id,item\nmg/l,\n1,milk\n2,tea\n",
    "id,item\n[count],\n1,milk\n2,tea\n",
)
def test_a_variant_reads_as_the_clean_file(load, content):
    assert load(content)[:2] == (["id", "item"], [(1, "milk"), (2, "tea")])


@pytest.mark.parametrize("title", ["Our staff\n", "Staff,\n", "Staff\n\n"])
def test_a_title_above_a_table_of_text(load, title):
    assert load(title + "name,city\nAnn,Rome\n")[:2] == (["name", "city"], [("Ann", "Rome")])


@cases(
    ("content", "options", "count"),
    ("green tea\nbread,eggs,tea\njam,ham,tea\n", "HEADER false", 3),
    ("Ann Lee,,\nBob,x,y\nCy,p,q\n", "COLUMNS ['a', 'b', 'c']", 3),
    ("Sales in May\n1,x,y\n2,p,q\n", "COLUMNS ['a', 'b', 'c']", 2),
    ("Sales in May\n" + NAMED, "HEADER true COLUMNS ['a', 'b', 'c']", 3),
    ("FR,2000,2005\nDE,1999,2010\n", "", 2),
    ("a,2025-01-01,2025-02-01\nb,2025-01-03,2025-02-04\n", "", 2),
    ("0,1,2\n3,4,5\n", "", 2),
)
def test_a_first_row_that_may_be_data(load, content, options, count):
    assert len(load(content, options)[1]) == count


@pytest.mark.parametrize(
    "header", ["k,2025-01,2025-02,2025-03", "k,1/22/20,1/23/20,1/24/20", "k,2000,2005,2010", ",0,1,2"]
)
def test_periods_and_column_numbers_are_names(load, header):
    columns, rows, _ = load(header + "\n0,1,2,3\n1,4,5,6\n")
    assert (columns[1:], rows) == (header.split(",")[1:], [(0, 1, 2, 3), (1, 4, 5, 6)])


@cases(
    ("content", "words"),
    (PAIRS + "All,7\n", 'may be a total or a footnote: "All, 7"'),
    (PAIRS + "Prices include VAT\n", 'footnote: "Prices include VAT"'),
    (NAMED + "Total,,55\n", 'may be a total or a footnote: "Total, 55"'),
    ("Ann,,,\nBob,a,b,c\nCy,d,e,f\n", 'set aside 1 title row: "Ann"'),
    ("full name\nAnn Lee\nBob Ray\n", "DELIMITER ','"),
    ("tags\na|b\nc|d\n", "SKIP 1"),
    ("Report,May,,\nname,city,job,team\nAnn,Rome,cook,red\n", "SKIP 1"),
)
def test_a_doubt_is_told_wherever_the_file_is_read(load, db, content, words):
    assert words in load(content)[2]
    assert words in " ".join(db.execute("FROM 'f.csv'").notes)


@cases(
    ("content", "hint", "options"),
    ('"a" "b"\n"1" 5 "x"\n"2" 6 "y"\n', "row names", "HEADER true COLUMNS ['row', 'a', 'b']"),
    ("a\tb\nr1\t5\t1\nr2\t6\t2\n", "row names", "HEADER true COLUMNS ['row', 'a', 'b']"),
    ("item\nbread, white\ntea, green\n", r"DELIMITER '\t'", r"DELIMITER '\t'"),
    ("Store,Leeds\nTill,Front\nid,item,qty\n1,milk,1\n2,tea,2\n", "SKIP 2", "SKIP 2"),
)
def test_the_hint_of_an_error_works(load, content, hint, options):
    with pytest.raises(mql.Error) as raised:
        load(content)
    assert hint in raised.value.hint
    assert len(load(content, options)[1]) == 2


@cases(
    "content",
    "milk|tea\njam\n",
    '"milk,tea"\njam\n',
    'items\n"milk, tea"\n"jam"\n',
    "Item(s),Item 1,Item 2\n2,milk,tea\n1,jam,\n",
    "0,1\nmilk,tea\njam,\n",
    ",0,1\n0,milk,tea\n1,jam,\n",
    '"","V1","V2"\n"1","milk","tea"\n"2","jam",""\n',
    "X1,X2\nmilk,tea\njam,\n",
    "milk,tea\njam\nTotal number of baskets: 2\n",
)
def test_a_variant_reads_as_the_clean_baskets(load, content):
    assert load(content, kind="BASKETS")[1] == [(1, ["milk", "tea"]), (2, ["jam"])]


@cases(
    ("content", "delimiter", "options"),
    ("Printed mug,tea\nmilk,jam\nPrinted cap,oil\n", ",", ""),
    ("milk,jam\nTotal 0% yoghurt\n", ",", ""),
    ("milk,tea\n# 2 combo,tea\n", ",", ""),
    ("Milch 1,5%;Brot\nMilch 1,5%\nTee;Milch 3,5%\n", ";", ""),
    ("X1,X2\nX3,Y4\n", ",", ""),
    ("# top\nmilk,jam\nTotal,2\n", ",", "SKIP 0"),
)
def test_every_real_basket_is_kept(load, content, delimiter, options):
    baskets = [items for _, items in load(content, options, "BASKETS")[1]]
    assert baskets == [line.split(delimiter) for line in content.splitlines()]


def test_padding_in_baskets_gets_a_hint(load):
    assert "NULLS 'NA'" in load("milk,tea\njam,NA\n", kind="BASKETS")[2]
    _, rows, notes = load("milk,tea\njam,NA\n", "NULLS 'NA'", "BASKETS")
    assert rows == [(1, ["milk", "tea"]), (2, ["jam"])]
    assert "NULLS" not in notes


@cases(
    ("content", "rows"),
    ("yes,no\nno,no\nyes,no\nyes,yes\nyes,no\n", 5),
    ("yes\nno\nyes\nyes\n", 4),
    ("a,b\nc,d\na,b\ne,f\na,b\n", 2),
    ("a,b\na,d\ne,f\n", 2),
    ("n\n1\nn\n2\nn\n", 4),
    (",".join(f"q{at}" for at in range(22)) + "\n" + ",".join(f"q{at}" for at in range(21)) + ",x\n", 1),
    ("a,b,\n1,2,\na,b,c\n", 2),
    ("Acme Ltd\nShell,1,2\nEsso,3,4\n", 3),
    ("# 5 key,,\nShell,1,2\nEsso,3,4\n", 3),
    ("Sales by shop\n7,1,2\n8,3,4\n", 2),
    ("Sales by shop\n\nAcme Ltd,,\nShell,1,2\nEsso,3,4\n", 3),
    ("name,a,b\nBob,unknown,unknown\nCy,1,2\nDi,3,4\n", 3),
    ("shop,a,b\nw,2000,1999\nx,5,6\ny,7,8\n", 3),
    ("shop,from,to\n,2020,2021\nx,2019,2022\ny,2018,2023\n", 3),
)
def test_a_row_is_set_aside_only_on_proof(load, content, rows):
    assert len(load(content)[1]) == rows


def test_blank_rows_in_one_column_are_counted_or_kept(load):
    content = 'x\n1\n\n""\n3\n\n'
    _, rows, notes = load(content)
    assert rows == [(1,), (3,)]
    assert "3 blank rows" in notes
    assert load(content, "SKIP 0")[1] == [(1,), (None,), (None,), (3,), (None,)]


SPACED = "a b\n" + "1 2\n" * 3000 + "1 2 3\n" + "1 2\n" * 300


def test_spaces_do_not_delimit_if_a_late_line_has_more_of_them(load):
    columns, rows, _ = load(SPACED)
    assert (columns, rows[3000]) == (["a b"], ("1 2 3",))
    with pytest.raises(mql.Error, match=r"line 3002 of f\.csv has 3 fields, and the table has 2"):
        load(SPACED, "DELIMITER ' '")


def test_a_sum_of_amounts_with_signs_and_marks_is_a_footer(load):
    _, rows, notes = load('item,paid\nmug,"$1,000.50"\ncap,-$20.00\npen,$4.00\n,$984.50\n')
    assert [item for item, _ in rows] == ["mug", "cap", "pen"]
    assert "984.50" in notes


def test_a_column_with_a_word_has_no_sum(load):
    assert len(load("item,paid\nmug,1\ncap,2\npen,4\nink,free\nnib,3\n,10\n")[1]) == 6


def test_a_header_that_columns_turns_into_data_is_told(load):
    _, rows, notes = load(PAIRS, "COLUMNS ['a', 'b']")
    assert rows[0] == ("item", "qty")
    assert "was read as data (HEADER true skips it)" in notes


def test_years_that_no_column_needs_is_told(load):
    assert "YEARS 1950 was used for no column" in load(PAIRS, "YEARS 1950")[2]


def test_numbers_above_a_header_are_no_part_of_its_names(load):
    columns, rows, _ = load(",17,17\nitem,qty,price\nmug,1,2\ncap,3,4\npen,5,6\n")
    assert "17" not in " ".join(columns)
    assert [row[0] for row in rows[-3:]] == ["mug", "cap", "pen"]


def test_skip_settles_where_the_header_begins(load):
    content = "Sales,,,\n,north,north,south\nitem,May,June,May\nmug,1,2,3\ncap,4,5,6\n"
    assert load(content)[0] == load(content, "SKIP 1")[0] == ["item", "north May", "north June", "south May"]
    assert load(content, "SKIP 0")[0][0] == "Sales"


def test_a_quote_that_is_open_for_longer_than_any_line_is_blamed(load, monkeypatch):
    monkeypatch.setattr(fields, "MAX_LINE", 100)
    with pytest.raises(mql.Error, match=r"line 2002.*quote|quote.*line 2002"):
        load(LONG + '"open,1\n' + "pen,2\n" * 50)


def test_a_table_of_long_lines_is_typed_by_more_than_its_sample(load):
    rows = [(at, "x" * 40_000) for at in range(60)] + [(2.5, "y")]
    assert load("id,text\n" + "".join(f"{key},{text}\n" for key, text in rows))[:2] == (["id", "text"], rows)


def test_a_short_row_is_padded_where_spaces_are_given_as_the_delimiter(load):
    assert load("a b  c\n1  2 3\n4 5\n", "DELIMITER ' '")[1] == [(1, 2, 3), (4, 5, None)]


def test_a_short_row_is_padded_among_many_columns(load):
    names = [f"q{at}" for at in range(14)]
    content = ",".join(names) + "\n" + "1," * 13 + "none\n" + "2," * 13 + "2\n3,4\n"
    assert load(content, "NULLS 'none'")[:2] == (names, [(1,) * 13 + (None,), (2,) * 14, (3, 4) + (None,) * 12])


def test_an_empty_column_beside_values_with_line_breaks(load, monkeypatch):
    monkeypatch.setattr(fields, "MOST_BYTES_TO_KEEP", 0)
    assert load('a,b,c\n1,"x\ny",\n2,z,\n')[1] == [(1, "x\ny", None), (2, "z", None)]
