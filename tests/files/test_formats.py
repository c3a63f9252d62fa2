"""The field's own formats: SPMF, baskets with keys or as lists, ARFF, Orange, archives and statistical tables."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from datetime import date, datetime
from functools import reduce
from pathlib import Path
from random import Random

import pyarrow as pa
import pytest

import mql
from mql.data.files import declared
from mql.data.files.layout import MAX_COLUMNS


def cases(names, *rows):
    return pytest.mark.parametrize(names, rows, ids=lambda value: str(value)[:24])


@pytest.fixture
def load(db, folder):
    def run(kind, content, options="", name="f.txt"):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        notes = db.execute(f"LOAD OR REPLACE {kind} t FROM '{name}' {options and 'WITH ' + options}").notes
        result = db.execute("FROM t")
        return result.columns, result.fetchall(), "\n".join(notes)

    return run


NAMES = "@CONVERTED_FROM_TEXT\n@ITEM=1=green tea\n@ITEM=2=a=b\n@ITEM=-1=|\n"


@cases(
    ("content", "rows"),
    (NAMES + "1 2\n2 3\n", [(1, ["green tea", "a=b"]), (2, ["a=b", "3"])]),
    ("1 2\n" * 1500 + NAMES, [(n, ["green tea", "a=b"]) for n in range(1, 1501)]),
    ("% a remark\n1 2\n\n# another\n3\n", [(1, [1, 2]), (2, [3])]),
    ("1 2 3:9:2 3 4\n1 3:3:-1 4\n", [(1, [1, 2, 3], [2, 3, 4]), (2, [1, 3], [-1, 4])]),
    (NAMES + "2 1:3.5:2 1.5\r\n", [(1, ["a=b", "green tea"], [2.0, 1.5])]),
)
def test_spmf_baskets(load, content, rows):
    assert load("BASKETS", content)[1] == rows


@cases(
    ("content", "rows"),
    (NAMES + "2 1 -1 3 -1 -2\n-2\n", [(1, 1, "a=b"), (1, 1, "green tea"), (1, 2, "3"), (2, 1, None)]),
    ("<0> 1 2 -1 <3> 2 -1 -2\n<7> 1 -1 -2\n", [(1, 0, 1), (1, 0, 2), (1, 3, 2), (2, 7, 1)]),
    (NAMES + "<5> 1 -1 -2\n", [(1, 5, "green tea")]),
)
def test_spmf_sequences(load, content, rows):
    assert load("SEQUENCES", content)[1] == rows


@cases(
    ("kind", "content", "words"),
    ("BASKETS", "1 2:5:2 3\n" * 9 + "1 2:5:2\n", "line 10 .* utilities"),
    ("BASKETS", "1 -1 2 -1 -2\n", "LOAD SEQUENCES"),
    ("BASKETS", "@relation r\n@attribute a {t}\n@data\nt\n", "LOAD TABLE"),
    ("BASKETS", "transid,date,item\n1,2025-01-01,tea\n", "GROUP BY transid"),
    ("BASKETS", 'lhs,rhs\n"[a, b]",[c]\n', "several columns of lists"),
    ("SEQUENCES", "<0> 1 -1 -2\n<0> 1 -1 2 -1 -2\n", "line 2 .* a time for each"),
    ("SEQUENCES", "<0> 1 -1 -2\n1 -1 -2\n", "line 2 .* a time for each"),
)
def test_what_is_not_read_so_is_refused(load, kind, content, words):
    with pytest.raises(mql.Error, match=words):
        load(kind, content)


KEYED = [("T100", ["I1", "I2"]), ("T200", ["I2"]), ("T300", ["I1", "I3"])]


@cases(
    "content",
    "T100,I1,I2\nT200,I2\nT300,I1,I3\n",
    "TID,items\nT100,I1,I2\nT200,I2,\nT300,I1,I3\n",
    'TID,List of item_IDs\nT100,"I1,I2"\nT200,I2\nT300,"I1,I3"\n',
    "Transaction ID\tItem 1\tItem 2\nT100\tI1\tI2\nT200\tI2\t\nT300\tI1\tI3\n",
    "T100\tI1, I2\nT200\tI2\nT300\tI1, I3\n",
    "T100 I1 I2\nT200 I2\nT300 I1 I3\n",
    "T100: I1, I2\n\nT200: I2\nT300: I1, I3\n",
    "T100,I1 I2\nT200,I2\nT300,I1 I3\n",
    "Bon;Waren\nT100;I1;I2\nT200;I2\nT300;I1;I3\n",
    "tid,item\nT100,I1\nT200,I2\nT100,I2\nT300,I1\nT300,I3\n",
    "T100 {I1, I2}\nT200 {I2}\nT300 {I1, I3}\n",
    'basket,items\nT100,"[I1, I2]"\nT200,[I2]\nT300,"[I1, I3]"\n',
    '"items","transactionID"\n"{I1,I2}","T100"\n"{I2}","T200"\n"{I1,I3}","T300"\n',
)
def test_a_key_first(load, content):
    _, rows, notes = load("BASKETS", content)
    assert rows == KEYED
    assert "KEY false" in notes


def test_a_key_of_digits_beside_words(load):
    assert load("BASKETS", "7,whole milk\n8,tea\n10,7 up\n")[1] == [(7, ["whole milk"]), (8, ["tea"]), (10, ["7 up"])]
    assert load("BASKETS", "7 1 2\n3 1\n", "KEY true")[1] == [(7, [1, 2]), (3, [1])]


@cases(
    ("content", "options"),
    ("1,5,9\n2,6,9\n3,7,9\n", ""),
    ("I1,I4\nI2,I4\nI3,I5\n", ""),
    ("T1,tea\nT3,jam\nT2,oil\n", ""),
    ("order,tea\njam,order\n", ""),
    ("[a],[b]\n[b],[c]\n", "DELIMITER ';'"),
    ("".join(f"T{at},tea\n" for at in range(1500)) + "T3,jam\n", ""),
    ("T100,tea\nT200,jam\nT300,oil\n", "KEY false"),
)
def test_what_may_be_an_item_stays_one(load, content, options):
    mark = ";" if "DELIMITER" in options else ","
    baskets = [list(map(str, items)) for _, items in load("BASKETS", content, options)[1]]
    assert baskets == [line.split(mark) for line in content.splitlines()]


@cases(
    "content",
    "[jam, 'tea, green']\n[]\n[it's]\n",
    "['jam', 'tea, green'],\n[],\n[\"it's\"],\n",
    'items\n{jam,"tea, green"}\n{}\n{it\'s}\n',
    "items\n\"[jam, 'tea, green']\"\n[]\n['it\\'s']\n",
    "n;items\n5;['jam' 'tea, green']\n5;[]\n6;['it''s']\n",
    'support,itemsets\n0.5,"frozenset({\'jam\', \'tea, green\'})"\n0.4,frozenset()\n0.3,"frozenset({""it\'s""})"\n',
)
def test_lists(load, content):
    assert load("BASKETS", content)[1] == [(1, ["jam", "tea, green"]), (2, []), (3, ["it's"])]


def test_lists_of_numbers_and_escapes(load):
    assert load("BASKETS", ",items\n0,[1 2 3]\n1,[4]\n")[1] == [(0, [1, 2, 3]), (1, [4])]
    assert load("BASKETS", repr(["a\xa0b", "c\\d", None]) + "\n")[1] == [(1, ["a\xa0b", "c\\d"])]


ARFF = """% A remark
@RELATION 'the weather'

@attribute sky {sunny, 'light rain',
  "it's, 5% wet"}  % what it looks like
@ATTRIBUTE 'air temp'\tREAL
@attribute n integer
@attribute zip string
@attribute day date "dd.MM.yyyy"
@attribute at date
@data
"""


def test_arff_has_its_declared_types(load):
    rows = "sunny,30,1,007,25.04.2025,2025-04-25T10:00:00\n% none\n 'light rain' , ? ,2,'a\\'b',?,? % why\n\"it's, 5% wet\"\t1e1\t3\t'?'\t?\t?\n"
    columns, found, _ = load("TABLE", ARFF + rows, name="f.arff")
    assert columns == ["sky", "air temp", "n", "zip", "day", "at"]
    assert found == [
        ("sunny", 30.0, 1, "007", date(2025, 4, 25), datetime(2025, 4, 25, 10)),
        ("light rain", None, 2, "a'b", None, None),
        ("it's, 5% wet", 10.0, 3, "?", None, None),
    ]
    assert [type(value) for value in found[0][1:3]] == [float, int]


def test_a_sparse_row_leaves_out_zeros_and_first_values(load):
    found = load("TABLE", ARFF + "{}\n{0 'light rain', 2 5,3 \"x, y\"}\n{1 ?}\n")[1]
    assert [row[:4] for row in found] == [("sunny", 0, 0, None), ("light rain", 0, 5, "x, y"), ("sunny", None, 0, None)]


@cases(
    ("content", "words"),
    (ARFF + "sunny,1,1,a,?,?\nsnow,1,1,a,?,?\n", 'line 13 .* "snow" for sky'),
    (ARFF + "sunny,warm,1,a,?,?\n", "not a number"),
    (ARFF + "sunny,1\n", "line 12 .* 6 attributes"),
    (ARFF + "{6 1}\n", "line 12"),
    (ARFF + "{1 1}, {5}\n", "weight"),
    ("@relation r\n@attribute bag relational\n", "line 2"),
    ("@relation r\n@attribute a real\n", "@data"),
)
def test_a_faulty_arff_file_is_refused(load, content, words):
    with pytest.raises(mql.Error, match=words):
        load("TABLE", content)


def test_sparse_entries_come_in_any_order_and_the_first_of_two_counts(load):
    header = "@relation r\n" + "".join(f"@attribute a{at} integer\n" for at in range(9)) + "@data\n"
    rows = [
        [(random.randrange(9), value) for value in range(1, size)] for size in range(30) for random in [Random(size)]
    ]
    lines = "".join("{" + ",".join(f"{at} {value}" for at, value in row) + "}\n" for row in rows)
    assert load("TABLE", header + lines)[1] == [tuple(dict(row[::-1]).get(at, 0) for at in range(9)) for row in rows]


def test_arff_may_be_wider_than_delimited_text(load):
    kinds = ["real", "integer", "integer", "{a, b}"] * (MAX_COLUMNS // 4 + 1)
    header = "@relation r\n" + "".join(f"@attribute g{at} {kind}\n" for at, kind in enumerate(kinds)) + "@data\n"
    (row,) = load("TABLE", header + ",".join(["1,2,2.5,b"] * (len(kinds) // 4)))[1]
    assert repr(row) == repr((1.0, 2, 2.5, "b") * (len(kinds) // 4))


def test_the_way_out_for_too_many_attributes_works(db, load, monkeypatch):
    monkeypatch.setattr(declared, "MAX_ATTRIBUTES", 5)
    with pytest.raises(mql.Error, match="more than 5 attributes") as refusal:
        load("TABLE", "@relation 'r'\n% why\n\n" + "@attribute a real\n" * 6 + "@data\n1,2,3,4,5,6\n", name="f.arff")
    assert db.execute(refusal.value.hint.partition(": ")[2]).fetchall() == [(list("123456"),)]


def test_orange(load):
    content = "doors\ttemp\tplay\tname\nd\tcontinuous\tyes no\tstring\n\t\tclass\tmeta\n2\t30.5\tno\t007\n?\t\t~\tx\n"
    assert load("TABLE", content, name="f.tab")[:2] == (
        ["doors", "temp", "play", "name"],
        [("2", 30.5, "no", "007"), (None, None, None, "x")],
    )
    assert load("TABLE", "a\tb\nd\tc\n\t\nx\t1\n", name="f.tab")[1] == [("x", 1)]
    assert len(load("TABLE", "a\tb\nd\tc\nm\tw\nx\ty\n", name="f.tsv")[1]) == 3


CSV = b"k,item\n1,007\n"


def zipped(**members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def tarred(content):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        entry = tarfile.TarInfo("sales.csv")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


PACKED = {
    "f.csv.gz": gzip.compress(CSV),
    "f.csv.bz2": bz2.compress(CSV),
    "f.csv.xz": lzma.compress(CSV),
    "f.csv.zst": pa.compress(CSV, "zstd", asbytes=True),
    "f.tar.gz": gzip.compress(tarred(CSV)),
    "f.zip": zipped(**{"data/": b"", "data/sales.csv": CSV, "__MACOSX/data/._sales.csv": b"\0"}),
    "json.zip": zipped(**{"a.json": b'[{"k": 1, "item": "007"}]'}),
    "f.jsonl.bz2": bz2.compress(b'{"k": 1, "item": "007"}'),
}


@pytest.mark.parametrize("name", PACKED)
def test_what_is_packed_is_read(db, load, name):
    assert load("TABLE", PACKED[name], name=name)[1] == db.execute(f"FROM '{name}'").fetchall() == [(1, "007")]
    with pytest.raises(mql.Error, match="cannot read"):
        load("TABLE", PACKED[name][:-12], name=name)


def test_member_picks_one_of_several(load):
    archive = zipped(**{"a/x.csv": CSV, "b/y.dat": b"1 2\n"})
    with pytest.raises(mql.Error, match=r"(?s)a/x.csv, b/y.dat.*MEMBER 'a/x.csv'"):
        load("TABLE", archive, name="f.zip")
    assert load("BASKETS", archive, "MEMBER 'y.dat'", "f.zip")[1] == [(1, [1, 2])]
    with pytest.raises(mql.Error, match="no member z"):
        load("TABLE", archive, "MEMBER 'z.csv'", "f.zip")
    with pytest.raises(mql.Error, match="MEMBER does not apply"):
        load("TABLE", CSV, "MEMBER 'x.csv'")


BODY = "North;1,5;2,5;3,5;:\nSouth;4,5;...;6,5;7,5\n"
JOINED = ["2022 men", "2022 women", "2023 men", "2023 women"]


@cases(
    ("above", "names"),
    (";2022;2022;2023;2023\n;men;women;men;women\n", ["column0", *JOINED]),
    ("Table 5: visitors\nRegions, years\n;2022;;2023;\nRegion;men;women;men;women\n", ["Region", *JOINED]),
    ("Visitors;;;;\n\nRegion;2022;;2023;\n;men;women;men;women\n;%;%;%;%\n", ["Region", *JOINED]),
    ("year;2022;2022;2023;2023\nsex;men;women;men;women\n", ["year sex", *JOINED]),
    (";men;;women;\n;2022;2023;2022;2023\n", ["column0", "men 2022", "men 2023", "women 2022", "women 2023"]),
    (
        '"Title"\n\n;men;;women;\nRegion;2022;2023;2022;2023\n',
        ["Region", "men 2022", "men 2023", "women 2022", "women 2023"],
    ),
    (";a;;;b\n;x;;y;\n;p;q;p;q\n", ["column0", "a x p", "a x q", "a y p", "b q"]),
    ("Region;a;b;c;d\n;Anzahl;Anzahl;Tage;Tage\n", ["Region", "a Anzahl", "b Anzahl", "c Tage", "d Tage"]),
    ("Report;2024;;;\nRegion;a;b;c;d\n", ["Region", "a", "b", "c", "d"]),
)
@cases(
    "below",
    "",
    '__________\n"Figures before 2020\nare estimates."\n'
    + "A further remark\n" * 15
    + "(C) Office, 2025\nStand: 01.01.2025\n",
    "\nSpecial value:\n:;not available\n",
    "1) Provisional.\n",
)
def test_a_statistical_table(load, above, names, below):
    assert load("TABLE", above + BODY * 2 + below)[:2] == (
        names,
        [("North", 1.5, 2.5, 3.5, None), ("South", 4.5, None, 6.5, 7.5)] * 2,
    )


@cases(
    ("content", "words"),
    ("Region;a;b;c;d\n" + BODY + "\nTable 2\nTown;e;f;g;h\n" + BODY, "line 1, and another from line 6.*SKIP 5"),
    (";2020;2021;2022;2023\n" + BODY + "\n;2010;2011;2012;2013\n" + BODY, "another from line 5"),
    ("id;q1;q2;q3;q4\nWho;Age;Size;Weight;Pay\n" + BODY * 2, "lines 1 to 2.*SKIP 2 and COLUMNS"),
)
def test_a_layout_beyond_those_is_refused_with_its_lines(load, content, words):
    with pytest.raises(mql.Error, match=f"(?s){words}"):
        load("TABLE", content)
    assert len(load("TABLE", content, "SKIP 0")[1]) >= 4


@cases("gap", "\t", " ", "    ")
def test_aligned_columns_with_a_name_last(load, gap):
    content = f'18.0   8   130.0   1{gap}"alpha, one"\n 9.5  12   ?       1{gap}"beta ""two"" 320"\n'
    assert load("TABLE", content)[1] == [(18.0, 8, 130.0, 1, "alpha, one"), (9.5, 12, None, 1, 'beta "two" 320')]


def test_bif_states_with_spaces(db, folder):
    Path("f.bif").write_text(
        "network n {}\nvariable sky { type discrete [ 2 ] { light rain, very  sunny }; }\n"
        "variable hat { type discrete [ 2 ] { on off }; }\nprobability ( sky ) { table 0.3, 0.7; }\n"
        "probability ( hat | sky ) { (light rain) 1 0; (very  sunny) 0.5, 0.5; }\n"
    )
    db.execute("LOAD NETWORK n FROM 'f.bif'")
    assert dict(db.execute("SELECT value, probability FROM (INFER hat USING n)").fetchall()) == pytest.approx(
        {"on": 0.65, "off": 0.35}
    )
    assert {value for (value,) in db.execute("SELECT value FROM (INFER sky USING n)").fetchall()} == {
        "light rain",
        "very  sunny",
    }


def test_nominal_zeros_and_ones_are_one_hot(db, load):
    load("TABLE", "@relation r\n@attribute tea {0,1}\n@attribute jam {0,1}\n@data\n{0 1}\n{0 1,1 1}\n")
    assert db.execute("SELECT items FROM (MINE ITEMSETS FROM t WITH SUPPORT 1)").fetchall() == [(["tea"],)]


def zipped(**members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


@cases(
    ("kind", "content", "options", "message"),
    (
        "TABLE",
        reduce(lambda inner, _: gzip.compress(inner, mtime=0), range(9), b"a\n1\n"),
        "",
        r"packed more than \d times",
    ),
    ("TABLE", zipped(**{"__MACOSX/._f.csv": "a"}), "", "the archive f.txt is empty"),
    ("BASKETS", "['a', 'b']\n" * 1500 + "c and d\n", "", "basket 1501 is not a list, as the others are: c and d"),
    ("BASKETS", "1,a,b\n,c,d\n3,a\n", "KEY true", "1 line of f.txt had no key"),
    ("SERIES", "@problemName none\n@data\n", "", "the file holds no series"),
    ("SERIES", "# only a remark\n\n", "", "the file holds no series"),
    ("SEQUENCES", "@ITEM=1=tea\n", "", "the file holds no data"),
    ("SEQUENCES", b"1 -1 -2\n" * 200_000 + b"\xff -1 -2\n", "ENCODING 'utf-8'", "line 200001"),
    ("SERIES", "@univariate false\n@data\n1,2:3,4\n5,6\n", "", "line 4 .* 1 channel, and line 3 has 2"),
    ("TABLE", b"a,b\n\xff,1\n", "ENCODING 'idna'", "not valid idna"),
    ("SERIES", b"SQLite format 3\0" + bytes(100), "", "f.txt is not a text file"),
    ("SERIES", b"a 1 2\n" * 50_000 + b"\xff 1 2\n", "ENCODING 'utf-8'", "line 50,?001"),
)
def test_a_file_that_cannot_be_read_says_why(load, kind, content, options, message):
    with pytest.raises(mql.Error, match=message):
        load(kind, content, options)


def test_nulls_are_dropped_from_baskets_written_as_lists(load):
    assert load("BASKETS", "['a', 'none']\n['none', 'b']\n", "NULLS 'none'")[1] == [(1, ["a"]), (2, ["b"])]


def test_escaped_formulas_in_baskets_are_read_back(db, load):
    db.execute("SET escape_formulas = true")
    assert load("BASKETS", "'=a,b\nb,'tis\n")[1] == [(1, ["=a", "b"]), (2, ["b", "'tis"])]


def test_a_label_may_begin_as_a_comment_does(load):
    _, rows, notes = load("SERIES", "\n# by day\n#1,2.5,3\n#2,1,4\n")
    assert rows == [(1, "#1", [2.5, 3.0]), (2, "#2", [1.0, 4.0])]
    assert "passed over 1 comment line" in notes


@cases(
    ("end", "items"), ('"green tea" jam\n', ["green tea", "jam"]), ("2 jam\n@ITEM=2=green tea\n", ["green tea", "jam"])
)
def test_quotes_or_names_at_the_end_of_many_plain_baskets(load, end, items):
    _, rows, _ = load("BASKETS", "tea jam\n" * 3000 + end)
    assert (rows[0], rows[-1]) == ((1, ["tea", "jam"]), (3001, items))


def test_a_column_that_repeats_is_no_key_for_lists(load):
    _, rows, _ = load("BASKETS", '[{"basket": 7, "items": ["a"]}, {"basket": 7, "items": ["b"]}]', name="f.json")
    assert rows == [(1, ["a"]), (2, ["b"])]
