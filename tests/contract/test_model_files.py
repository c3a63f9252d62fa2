"""COPY MODEL and LOAD MODEL. test_specs.py moves and changes a model of every kind."""

import json
from pathlib import Path

import pytest

import mql
from mql.data.json_columns import from_json_arrays, to_json_arrays
from mql.data.rows import Rows
from mql.data.untrusted_sql import checked_type

VALUES = [
    "[0.1::DOUBLE + 0.2, 5e-324, 1.7976931348623157e308, '-0.0'::DOUBLE, 'inf', '-inf', 'nan', 9007199254740993]",
    "[0.1::FLOAT, 'nan', 3.4e38]",
    "[170141183460469231731687303715884105727::HUGEINT]",
    "[18446744073709551615::UBIGINT]",
    "[12345678901234567890.123456789012345678]",
    "['', 'NULL', 'null', ' a''\"\\ ', 'a' || chr(0) || chr(10), '😀', '[1]']",
    "[DATE '0044-03-15 (BC)', 'infinity']",
    "[TIMESTAMPTZ '1880-01-01 00:00:00.000001+00', TIMESTAMPTZ '2020-10-25 00:30:00+00']",
    "['2020-01-01 00:00:00.000000001'::TIMESTAMP_NS]",
    "[TIMETZ '01:02:03+04']",
    "[INTERVAL '1 month -2 days 3 microseconds']",
    "['\\x00\\xFF'::BLOB]",
    "['0101'::BIT]",
    "['b''c'::ENUM('b''c', 'a')]",
    "['{\"a\":  1}'::JSON]",
    "[{'a b': ['nan'::DOUBLE, NULL], 'c\"': DATE '2020-01-01'}]",
    "[MAP {1: ['x'], 2: NULL}]",
    "[[1, 2]::INTEGER[2]]",
    "[union_value(a := 1)::UNION(a INTEGER, b VARCHAR), union_value(b := '1')]",
]


@pytest.mark.parametrize("values", VALUES)
def test_values_of_every_type_survive(db, values):
    db.execute("SET TimeZone = 'Europe/Amsterdam'")
    rows = db.execute(f"SELECT unnest(list_append({values}, NULL)) AS v").rows
    (array,), kind = to_json_arrays(rows), checked_type(rows.columns[0].type.sql)
    assert len(json.loads(array, parse_constant=pytest.fail)) == len(rows)
    back = Rows.of(rows.columns, [from_json_arrays([array], [kind])[0].cast(rows.table[0].type)])
    assert repr(list(back.tuples(for_display=True))) == repr(list(rows.tuples(for_display=True)))


@pytest.fixture
def document(db, folder):
    db.execute(
        "CREATE TABLE t AS SELECT i AS x, TIMESTAMPTZ '2020-01-01 20:00:00+00' + to_hours(i) AS moment, "
        "DATE '2020-01-01' + (i > 4)::INT AS y FROM range(10) r(i);"
        "CREATE MACRO twice(a) AS 2 * a; SET VARIABLE k = 3; SET TimeZone = 'Asia/Tokyo';"
        "CREATE MODEL m AS MINE TREE PREDICTING CLASS y OF twice(x) + getvariable('k') AS z, hour(moment) FROM t;"
        "COPY MODEL m TO 'm.json'"
    )
    return json.loads(Path("m.json").read_text())


def column_of(document, part, name):
    (columns,) = (one["columns"] for one in document["parts"] if one["name"] == part)
    return next(column for column in columns if column["name"] == name)


def refusal(db, contents):
    Path("bad.json").write_text(contents if isinstance(contents, str) else json.dumps(contents))
    state = "SELECT (SELECT list(id) FROM _mql.objects), (SELECT count(*) FROM duckdb_views())"
    before = db.execute(state).fetchall()
    with pytest.raises(mql.Error) as raised:
        db.execute("LOAD OR REPLACE MODEL m FROM 'bad.json'")
    assert db.execute(state).fetchall() == before
    return raised.value.message


def test_a_moved_model_keeps_its_zone_macros_and_variables(db, document):
    rows = "(SELECT i AS x, TIMESTAMPTZ '2020-01-01 20:00:00+00' + to_hours(i) AS moment FROM range(10) r(i))"
    with mql.connect() as other:
        other.execute("SET TimeZone = 'America/Lima'; LOAD MODEL m FROM 'm.json'")
        for text in (f"SELECT prediction FROM (PREDICT FROM {rows} USING m)", "SHOW SQL FOR m", "SHOW MODELS"):
            assert other.execute(text).fetchall() == db.execute(text).fetchall()


def test_sql_that_reads_more_than_a_row_is_refused(db, document):
    column = column_of(document, "settings", "target")
    for sql in (
        *(
            "(SELECT 1)",
            "y IN (FROM t)",
            "y FROM t --",
            "y; SELECT 1",
            "y --",
            "y /*",
            "y UNION SELECT 1, 2",
            "$y",
            "*",
        ),
        *("read_text('m.json')", "getenv('HOME')", "current_setting('temp_directory')", "nextval('s')", "twice(y)"),
        *("y.json_serialize_plan()", "pg_get_viewdef(1)", "[write_log(a) FOR a IN y]", "sum(y) OVER ()", "y, y"),
    ):
        column["values"] = [sql]
        assert "the model is refused" in refusal(db, document), sql


@pytest.mark.parametrize(
    ("part", "name", "field", "value"),
    [
        ("classes", "class", "type", "DATE) FROM t --"),
        ("classes", "class", "type", "DECIMAL(length('abc'), 1)"),
        ("attributes", "kind", "values", ["date + (SELECT 1)", "number"]),
        ("nodes", "left_child", "values", [1, 1, 0]),
        ("nodes", "left_child", "values", [2, 0, 0]),
        ("nodes", "left_child", "values", [2**32 + 1, 0, 0]),
        ("nodes", "attribute", "values", [2, 0, 0]),
        ("nodes", "attribute", "values", [-1, 0, 0]),
        ("nodes", "means", "values", [[1], [1], [1]]),
        ("session", "value", "values", ["'"] * 7),
    ],
)
def test_types_and_numbers_are_checked(db, document, part, name, field, value):
    assert len(column_of(document, "nodes", "node")["values"]) == 3
    column_of(document, part, name)[field] = value
    assert "damaged" in refusal(db, document)


def test_a_cut_foreign_or_newer_file_changes_nothing(db, document):
    assert "damaged" in refusal(db, json.dumps(document)[:-9])
    for foreign in ("", "[1]", "7", "a,b", '{"format": {}}', "[" * 100_000):
        assert "not a model's file" in refusal(db, foreign)
    assert "newer version" in refusal(db, document | {"version": 2})
    assert "knows no model" in refusal(db, document | {"method": "oracle"})
    for change in ({"version": "1"}, {"parts": 3}, {"parts": [None]}, {"parts": []}, {"method": "rules"}):
        assert "damaged" in refusal(db, document | change)


def test_paths_follow_the_usual_rules(db, document, folder):
    Path("sub").mkdir()
    Path("sub/move.mql").write_text("COPY MODEL m TO 'n.json'; LOAD MODEL n FROM 'n.json'")
    db.run(folder / "sub/move.mql")
    assert Path("sub/n.json").read_bytes() == Path("m.json").read_bytes()
    with pytest.raises(mql.Error, match="open database"):
        db.execute("ATTACH 'duckdb:held.json' AS held; COPY MODEL m TO 'held.json'")
    with mql.connect(sandbox=True) as closed:
        for text in ("COPY MODEL m TO 'o.json'", "LOAD MODEL m FROM 'm.json'"):
            with pytest.raises(mql.Error, match="sandbox"):
                closed.execute(text)


def test_a_table_may_be_named_model(db, folder):
    db.execute("CREATE TABLE model AS SELECT 1 AS a; COPY model TO 'a.csv'; COPY model (a) TO 'a.csv'")
    assert db.execute("COPY model FROM 'a.csv'; FROM model").fetchall() == [(1,), (1,)]


def test_clusters_whose_file_has_lost_a_number_are_still_drawn(db, folder):
    db.execute("CREATE MODEL m AS MINE CLUSTERS FROM (SELECT i % 2 AS x, i % 5 AS y FROM range(20) r(i)) WITH K 2")
    db.execute("COPY MODEL m TO 'm.json'")
    document = json.loads(Path("m.json").read_text())
    column_of(document, "rows", "cluster")["values"][0] = None
    Path("m.json").write_text(json.dumps(document))
    assert db.execute("LOAD OR REPLACE MODEL m FROM 'm.json'; PLOT m").plot.view != "scatter"
