"""A CTE and a path mean the same however a table is referred to."""

import pytest

import mql

# Each gives a column `item`, from the table in the place of {}.
SPELLINGS = [
    "x: {}",
    '"an alias": {}',
    "'a.b': {}",
    "{} AS x",
    "{} x(k, item)",
    "one, x:{}",
    "one JOIN x: {} ON true",
    "one JOIN one AS two USING (n), {}",
    "one POSITIONAL JOIN {}",
    "one JOIN {} APPROX NEAREST 1 BY DISTANCE 1",
    "(x: {} CROSS JOIN one)",
    "one, LATERAL (FROM {})",
    "x: LATERAL (FROM y: {})",
    "(TABLE {})",
    "(SELECT 1 AS k, '' AS item WHERE false UNION ALL TABLE {})",
    "(FROM one WHERE false UNION BY NAME TABLE {})",
    "(PIVOT {} ON k USING count(*))",
    "(PIVOT_WIDER x: {} ON k IN (1) USING count(*), max('a.b'))",
    "(PIVOT one JOIN {} ON true ON k USING count(*))",
    "(UNPIVOT {} ON item INTO NAME n VALUE item)",
    "(PIVOT_LONGER {} ON k)",
    "{} PIVOT (count(*) FOR k IN (1))",
    "{} UNPIVOT (v FOR n IN (k))",
    "(SELECT min AS item FROM (SUMMARIZE {}) WHERE column_name = 'item')",
    "(SELECT min AS item FROM (SUMMARIZE TABLE {}) WHERE column_name = 'item')",
    "(SELECT '007' AS item FROM (DESCRIBE {}) WHERE column_type = 'VARCHAR')",
    "(SELECT '007' AS item FROM (DESC {}) WHERE column_type = 'VARCHAR')",
]
BY_NAME = [
    "query_table('c')",
    "query_table(c)",
    "query_table(['C'])",
    "one, LATERAL main.query_table('c')",
    "x: query('FROM c')",
    "named('c')",
    "named(t := c)",
    "(SELECT bin AS item FROM histogram_values(c, item))",
]
CTE = "WITH c AS (SELECT 1 AS k, '007' AS item)"


@pytest.fixture
def db(db):
    db.execute("""
        CREATE TABLE c AS SELECT 2 AS k, 8 AS item;
        CREATE TABLE one AS SELECT 1 AS n;
        CREATE MACRO named(t) AS TABLE FROM query_table(t);
        CREATE MACRO indirect(t) AS TABLE FROM named(t);
        CREATE MACRO fixed() AS TABLE FROM c;
        CREATE MACRO first_item() AS (SELECT item FROM c);
    """)
    return db


@pytest.fixture
def run(db, tmp_path):
    """Only MQL looks for a file beside the script, and notes a guess."""
    (tmp_path / "f.csv").write_text("k,item\n1,007\n")
    (tmp_path / "f.json").write_text('[{"k": 1, "item": "007"}]')

    def run(text):
        (tmp_path / "s.mql").write_text(text)
        return db.run(tmp_path / "s.mql", {"path": "f.csv", "name": "c"}).fetchall()

    return run


def mined(source):
    return f"SELECT items FROM (MINE ITEMSETS OF [item] FROM {source} WITH SUPPORT 1)"


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_cte_hides_a_table(db, spelling):
    for name in ("c", '"C"', "'c'"):
        assert db.execute(f"{CTE} {mined(spelling.format(name))}").fetchall() == [(["007"],)], name


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_path_is_read_by_mql(run, spelling):
    for path in ("'f.csv'", '"f.json"', "f.json", "$path"):
        assert run(f"SELECT item FROM {spelling.format(path)}") == [("007",)], path


@pytest.mark.parametrize("source", BY_NAME)
def test_a_function_that_is_given_a_ctes_name_reads_it(db, source):
    assert db.execute(f"{CTE} {mined(source)}").fetchall() == [(["007"],)]
    assert db.execute(f"{CTE}, d AS (FROM {source}) {mined('d')}").fetchall() == [(["007"],)]


@pytest.mark.parametrize(
    "source", ["fixed()", "(SELECT first_item() AS item)", "query_table(chr(99))", "query_table($name)"]
)
def test_a_hidden_cte_is_refused_and_never_taken_for_the_table(run, source):
    for statement in (f"{CTE} {mined(source)}", f"{CTE}, d AS (FROM {source}) {mined('d')}"):
        with pytest.raises(mql.Error, match="cannot reach the CTE c") as caught:
            run(statement)
        assert caught.value.line == 1
    assert run(f"WITH other AS (SELECT 1) {mined(source)}") == [([8],)]


@pytest.mark.parametrize(
    "statement",
    [
        "WITH 'c' AS (SELECT '007' AS item) INSERT INTO kept {}",
        f"EXPLAIN (ANALYZE) {CTE} INSERT INTO kept {{}}",
        f"EXPLAIN (ANALYZE) INSERT INTO kept {CTE} {{}}",
        f"{CTE} MERGE INTO kept USING ({{}}) s ON false WHEN NOT MATCHED THEN INSERT VALUES (s.items)",
    ],
)
def test_a_cte_is_seen_wherever_it_is_defined(db, statement):
    db.execute(f"CREATE TABLE kept (items VARCHAR[]); {statement.format(mined('c'))}")
    assert db.execute("FROM kept").fetchall() == [(["007"],)]


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO t TABLE 'f.csv'",
        "INSERT INTO t (k, item) TABLE $path",
        "CREATE OR REPLACE TABLE t AS TABLE 'f.csv'",
        "CREATE OR REPLACE TABLE t AS UNPIVOT 'f.csv' ON k",
        "INSERT INTO t VALUES (1, '007'), (2, 'x'); DELETE FROM t USING 'f.csv' WHERE t.item != f.item",
        "INSERT INTO t VALUES (1, '007'), (2, 'x'); DELETE FROM t USING one, x: 'f.csv' WHERE t.item != x.item",
        "INSERT INTO t VALUES (1, 'x'); UPDATE t SET item = x.item FROM x: 'f.csv'",
        "MERGE INTO t USING 'f.csv' USING (k) WHEN NOT MATCHED THEN INSERT VALUES (f.k, f.item)",
        "MERGE INTO t AS u USING x: $path ON u.k = x.k WHEN NOT MATCHED THEN INSERT",
        "COPY 'f.csv' TO 'g.parquet'; INSERT INTO t FROM g.parquet",
        "INSERT INTO t FROM one, LATERAL main.read_csv('f.csv') SELECT k, item",
    ],
)
def test_a_path_in_a_statement_that_changes_data(run, statement):
    assert run(f"CREATE TABLE t (k INTEGER, item VARCHAR); {statement}; SELECT item FROM t") == [("007",)]


@pytest.mark.parametrize("hierarchy", ["x: c", "'c'", "query_table('c')", "x: 'f.csv'", '"f.csv"', "(TABLE $path)"])
def test_a_hierarchy(run, hierarchy):
    mine = f"MINE ITEMSETS FROM (SELECT [1] AS items) USING APRIORI, HIERARCHY {hierarchy} WITH SUPPORT 1"
    assert sorted(run(f"{CTE} SELECT items FROM ({mine})")) == [(["007"],), (["1"],)]


@pytest.mark.parametrize(
    "source",
    [
        "query_table('f.csv')",
        "query_table(['f.json'])",
        "query_table('f' || '.csv')",
        "query_table($path)",
        "query('SELECT * FROM x: ''f.csv''')",
        "named('f.csv')",
        'indirect(t := "f.csv")',
        "histogram('f.csv', k)",
    ],
)
def test_a_path_that_only_duckdb_would_see_is_refused(run, source):
    with pytest.raises(mql.Error, match="cannot read a file in a table's place") as caught:
        run(f"FROM {source}")
    assert "write FROM 'f." in caught.value.hint


def test_what_only_looks_like_a_path_is_left_alone(db, folder):
    (folder / "f.csv").write_text("a\n1\n")
    db.execute("""
        CREATE TABLE "t.csv" AS SELECT 1 AS "a.b", 2 AS "c.d"; CREATE TABLE json AS FROM one;
        CREATE MACRO own(path) AS TABLE FROM read_csv(path);
    """)
    for query in [
        'TABLE "t.csv"',
        "FROM query_table('\"t.csv\"')",
        "FROM memory.main.json",
        "FROM own('f.csv')",
        'FROM (UNPIVOT "t.csv" ON "a.b", "c.d") LIMIT 1',
        'FROM "t.csv" UNPIVOT ("v.w" FOR n IN ("a.b"))',
        "SELECT x: 'f.csv', {'a.b': 'f.csv'} FROM one ORDER BY n DESC",
    ]:
        assert len(db.execute(query)) == 1, query
    db.execute('ALTER TABLE "t.csv" RENAME TO "u.csv"; DELETE FROM "u.csv"; DROP TABLE "u.csv"')
