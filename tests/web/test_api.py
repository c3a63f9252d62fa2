"""The workbench through its JSON API."""

import csv
import io
from dataclasses import replace
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from python_calamine import CalamineWorkbook

import mql
from mql.binder.options import Option, choice
from mql.families.trees import spec as trees
from mql.statements import registry
from mql.web import jobs
from tests.conftest import EXAMPLES
from tests.support.workbench import FOREVER, served

DATED = b"day,code\n03/04/2025,007\n05/06/2025,008\n"


def tables(web):
    return [table["name"] for table in web.read("state")["tables"]]


def test_values_survive_json(web):
    values = "9007199254740993, 2::HUGEINT << 100, 7, 0.10::DECIMAL(30, 20), 'nan'::DOUBLE, ['-inf'::DOUBLE, 0.1], NULL, DATE '2025-01-02', {'a': true}"
    expected = [
        "9007199254740993",
        str(2 << 100),
        7,
        "0.1" + "0" * 19,
        "NaN",
        ["-Infinity", 0.1],
        None,
        "2025-01-02",
        {"a": True},
    ]
    assert web.rows(f"SELECT {values}") == web.rows(f"SELECT {values}", sort=0) == [expected]


def test_pages_are_sorted_on_the_server(web):
    result = web.run("SELECT range AS a, nullif(range % 3, 0) AS a FROM range(3000)")
    pages = [web.read(f"results/{result['id']}/rows", sort=1, desc=1, offset=at, limit=1000) for at in (0, 1000, 2000)]
    expected = [*range(2, 3000, 3), *range(1, 3000, 3), *range(0, 3000, 3)]
    assert [row[0] for page in pages for row in page["rows"]] == expected
    assert [place for page in pages for place in page["places"]] == expected
    assert web.read(f"results/{result['id']}/rows", offset=2999) == {"rows": [[2999, 2]], "places": [2999]}


def test_downloads_keep_text_as_text(web):
    result = web.run("""SELECT unnest(['=1+1', ' @x', '-a', 'plain']) AS "=name", unnest([-1, 2, 3, 4]) AS n""")

    def download(kind):
        return web.get(f"results/{result['id']}/download", params={"format": kind, "sort": 1, "desc": 1}).content

    assert list(csv.reader(io.StringIO(download("csv").decode()))) == [
        ["'=name", "n"],
        ["plain", "4"],
        ["'-a", "3"],
        ["' @x", "2"],
        ["'=1+1", "-1"],
    ]
    sheet = CalamineWorkbook.from_filelike(io.BytesIO(download("xlsx"))).get_sheet_by_index(0, load_merged_cells=False)
    assert sheet.to_python() == [["=name", "n"], ["plain", 4], ["-a", 3], [" @x", 2], ["=1+1", -1]]


def test_an_upload_keeps_its_types_and_order(web, db, tmp_path):
    values = "1.10::DECIMAL(9, 2) AS d, uuid '00000000-0000-0000-0000-000000000001' AS u, [DATE '2025-01-02'] AS l, 200::UTINYINT AS t"
    db.execute(f"COPY (SELECT -range AS n, {values} FROM range(300_000)) TO $path", {"path": tmp_path / "a.parquet"})
    described = web.load("a.parquet", (tmp_path / "a.parquet").read_bytes())
    assert [column["type"] for column in described["columns"]] == [
        "BIGINT",
        "DECIMAL(9,2)",
        "UUID",
        "DATE[]",
        "UTINYINT",
    ]
    assert web.rows("SELECT bool_and(n = -rowid), min(d) FROM a") == [[True, str(Decimal("1.10"))]]
    assert described["columns"][0]["bins"] == [15_000] * 20


def test_odd_columns_are_described(web):
    odd = "unnest([1e308, -1e308, 'inf', 'nan', 0, 1, 2, NULL]::DOUBLE[]) AS \"a\"\"b\", NULL AS v, {'a': 1} AS s, unnest(range(7))::HUGEINT << 100 AS x, unnest([DATE '2020-01-01' + n::INT FOR n IN range(6)] || ['infinity'::DATE]) AS n"
    web.run(f"CREATE TABLE odd AS SELECT {odd}; CREATE TABLE empty AS FROM odd LIMIT 0")
    columns = web.post("describe?table=odd&wait=60000").json()["columns"]
    assert [(column["filled"], sum(column["bins"])) for column in columns] == [(7, 5), (0, 0), (8, 0), (7, 7), (7, 6)]
    for task in web.read("state")["tasks"]:
        assert all(web.read("form", table=table, task=task["name"])["fields"] for table in ("odd", "empty"))


def test_the_script_reproduces_the_work(web, folder, shell):
    described = web.load("it's.csv", DATED)
    (note,) = (note for note in described["reading"]["notes"] if note["offers"])
    web.run(next(offer["text"] for offer in note["offers"] if "DMY" in offer["label"]))
    assert web.rows("FROM it_s") == [[str(date(2025, 4, 3)), "007"], [str(date(2025, 6, 5)), "008"]]

    again = web.upload("it's.csv", b"n\n5\n")
    assert (again["file"], again["table"]) == ("it's-2.csv", "it_s_2")
    web.run(again["text"])
    assert "already exists" in web.attempt(again["text"])["error"]["message"]
    assert web.attempt("INSERT INTO it_s_2 VALUES (6); SELECT nothing; DROP TABLE it_s")["state"] == "failed"
    assert web.attempt("BEGIN; INSERT INTO it_s_2 VALUES (100); SELECT nothing; COMMIT")["state"] == "failed"
    web.run("BEGIN; INSERT INTO it_s_2 VALUES (7); COMMIT -- kept")
    assert web.rows("SELECT sum(n), (SELECT max(day) FROM it_s) FROM it_s_2") == [[18, "2025-06-05"]]

    script = web.get("script").text
    assert "-- it's-2.csv is a later upload of it's.csv" in script
    for name, content in {"work.mql": script.encode(), "it's.csv": DATED, "it's-2.csv": b"n\n5\n"}.items():
        (folder / name).write_bytes(content)
    code, out, _ = shell("work.mql", "--format", "csv")
    assert (code, out.splitlines()[-1]) == (0, "18,2025-06-05")


def test_other_kinds_of_file(web):
    error = web.attempt(web.upload("till.csv", b"pen,ink\npen,milk\npen,ink\npen,ink,tea\n")["text"])["error"]
    assert "of till.csv has 3 fields" in error["message"]
    web.run(error["offers"][0]["text"])
    assert web.rows("SELECT max(len(items)) FROM till") == [[3]]
    assert web.upload("visits.txt", b"1 2 -1 3 -1 -2\n1 -1 -2\n")["text"].startswith("LOAD SEQUENCES visits")

    web.load("Shapes_TRAIN.txt", b"1 0.5 1.5\n2 3.5 1.5\n")
    assert web.rows("FIND SEQUENCES NEAR [3.5, 1.5] LIMIT 1") == [[2, 2, 0, [3.5, 1.5]]]
    form = web.read("form", table="shapes_train", task="TABLE")
    web.run(form["opening"][0] + form["closing"])
    assert web.rows("FROM shapes_train") == [[1, 0.5, 1.5], [2, 3.5, 1.5]]


def test_a_transaction_does_not_outlast_its_run(web):
    web.run("CREATE TABLE t (a INT)")
    assert "left open" in web.attempt("BEGIN; DROP TABLE t")["error"]["message"]
    web.run("INSERT INTO t VALUES (1)")
    assert web.attempt("ROLLBACK")["state"] == "failed"
    assert (tables(web), web.rows("FROM t")) == (["t"], [[1]])
    assert "DROP" not in web.get("script").text


def test_a_long_run_holds_up_only_other_runs(web):
    earlier = web.run("CREATE TABLE t AS SELECT 1 AS a; FROM t")
    long = web.start(FOREVER)
    unwanted, wanted = web.start("DROP TABLE t"), web.start("INSERT INTO t VALUES (2)")
    web.until_running(long)
    assert tables(web) == ["t"]
    assert web.read(f"results/{earlier['id']}/rows", sort=0)["rows"] == [[1]]
    assert web.delete(f"jobs/{unwanted['id']}").json()["state"] == "cancelled"
    assert [web.read(f"jobs/{job['id']}", wait=100)["state"] for job in (long, wanted)] == ["running", "waiting"]
    assert web.delete(f"jobs/{long['id']}?wait=60000").json()["state"] == "cancelled"
    assert web.read(f"jobs/{wanted['id']}", wait=60_000)["state"] == "done"
    assert web.rows("FROM t") == [[1], [2]]


def test_a_new_option_appears_in_its_form(web, monkeypatch):
    (declared,) = trees.SPECS
    season = Option("SEASON", choice("SPRING", "FALL"), "when to plant it", "FALL")
    monkeypatch.setattr(registry, "specs", lambda: [replace(declared, options=[*declared.options, season])])
    web.run("CREATE TABLE t AS SELECT 1 AS a")
    (field,) = (field for field in web.read("form", table="t", task="tree")["fields"] if field["name"] == "SEASON")
    assert (field["help"], [choice["sql"] for choice in field["choices"]]) == (
        "when to plant it",
        ["", "SPRING", "FALL"],
    )


@pytest.fixture(scope="module")
def stocked(tmp_path_factory):
    path = tmp_path_factory.mktemp("web") / "stocked.duckdb"
    with mql.connect(path) as db:
        for name in ("purchases", "categories", "orders", "customers"):
            db.execute(f"LOAD TABLE {name} FROM $path", {"path": EXAMPLES / f"data/{name}.csv"})
        db.execute(
            """CREATE TABLE "a ""b" AS SELECT transid AS "group", item || '''"); --' || chr(0) || chr(13) || chr(10) AS "of" FROM purchases"""
        )
    with served(path) as web:
        yield web


@pytest.mark.parametrize(
    "statement",
    [
        "MINE RULES OF item FROM purchases WHERE qty > 1 OR item = 'ink' GROUP BY transid WITH SUPPORT COUNT 1, CONFIDENCE 0.1",
        "MINE RULES FROM purchases GROUP BY transid USING APRIORI, HIERARCHY categories WITH SUPPORT 0.7",
        "MINE RULES FROM purchases GROUP BY transid PARTITION BY date, nullif(custid, 201) AS who WITH SUPPORT 0.5",
        "MINE RULES OF age, salary FROM customers WITH BINS = 4 AND SUPPORT 5% SAMPLE 80% SEED 3",
        "MINE RULES OF item FROM orders GROUP BY customer SEQUENCE BY day WITH SUPPORT 0.25 MAXGAP INTERVAL 7 DAY",
        "MINE SEQUENCES FROM orders GROUP BY customer SEQUENCE BY day WITH MAXSTEP 1 LIMIT 12",
        "MINE ITEMSETS OF date FROM purchases GROUP BY item LIMIT 9",
        "MINE ITEMSETS FROM (SELECT transid, item AS product, qty FROM purchases) GROUP BY transid MEASURE qty LIMIT 9",
        "MINE PAIRS FROM (SELECT transid, item AS product, date FROM purchases) GROUP BY transid AMONG date WITH SUPPORT 0.5",
        "MINE ITEMSETS FROM (SELECT list(item) AS bought, list(qty) AS q FROM purchases GROUP BY transid) MEASURE q LIMIT 9",
        "MINE ITEMSETS FROM (SELECT i % 2 AS a, (i < 4)::INT AS b, i AS paid FROM range(9) r(i)) MEASURE paid LIMIT 3",
        "SELECT count, rhs, lhs FROM (MINE RULES FROM purchases GROUP BY transid WITH SUPPORT 0.5) ORDER BY lift",
        'MINE RULES OF "of" FROM "a ""b" GROUP BY "group" WITH SUPPORT 0.5',
    ],
)
def test_the_baskets_behind_a_pattern_are_those_that_were_counted(stocked, statement):
    result = stocked.run(statement)
    at = [column["name"] for column in result["columns"]].index("count")
    rows = stocked.read(f"results/{result['id']}/rows", limit=1000)["rows"]
    for place in (0, len(rows) // 3, len(rows) // 2, len(rows) - 1):
        text = stocked.baskets(result, place)
        assert stocked.run(text)["rows"] == rows[place][at], text


def test_a_read_only_database_takes_uploads_as_temporary_tables(tmp_path):
    mql.connect(tmp_path / "kept.duckdb").close()
    with served(tmp_path / "kept.duckdb", read_only=True) as web:
        assert web.load("days.csv", DATED)["rows"] == 2
        assert "read-only" in web.attempt("CREATE TABLE t AS FROM days")["error"]["message"]


def starting_values(web, table, task):
    return {field["name"]: field["value"] for field in web.read("form", table=table, task=task)["fields"]}


def test_forms_start_from_lists_and_from_a_day_s_receipts(web):
    web.run("CREATE TABLE lists AS SELECT ['a', 'b'] AS items, [1.5, i] AS curve FROM range(9) r(i)")
    web.run(
        "CREATE TABLE till AS SELECT i // 3 AS receipt, DATE '2025-01-01' + (i // 60)::INT AS day, 'item ' || i % 7 AS item "
        "FROM range(300) r(i)"
    )
    assert starting_values(web, "lists", "rules")["OF"] == ["items"]
    assert starting_values(web, "lists", "similar")["NEAR"] == "(SELECT curve[1:2] FROM lists LIMIT 1)"
    values = starting_values(web, "till", "next")
    assert (values["GROUP BY"], values["SEQUENCE BY"]) == (["day"], "receipt")


def test_the_form_of_differences_starts_from_a_condition_that_splits_the_baskets(web):
    labels = ("i % 2", "i % 2 = 0", "chr(39) || i % 2", "i / 7")
    for columns in (
        "i // 3 AS receipt, DATE '2025-01-01' + (i // 30)::INT AS day, 'item ' || i % 7 AS item",
        "i // 9 AS customer, DATE '2025-01-01' + i::INT AS day, 'item ' || i % 7 AS item",
        "range(i % 4) AS items",
        *(f"i % 3 AS a, i % 5 AS b, {label} AS label" for label in labels),
    ):
        web.run(f"CREATE OR REPLACE TABLE t AS SELECT {columns} FROM range(90) r(i)")
        values = {name: value for name, value in starting_values(web, "t", "differences").items() if value}
        clauses = (f"{name} {', '.join(value) if isinstance(value, list) else value}" for name, value in values.items())
        assert web.rows(f"MINE DIFFERENCES {' '.join(clauses)}")


def test_a_form_needs_a_table_that_suits_it(web):
    web.run("CREATE VIEW broken AS SELECT ('x' || range)::INT AS n FROM range(3)")
    for task, words in (("TABLE", "broken was not read from a file here"), ("rules", "Could not convert")):
        assert words in web.get("form", params={"table": "broken", "task": task}).json()["error"]["message"]


def test_uploads_are_told_by_their_contents(web):
    assert web.upload("named.txt", b"@CONVERTED_FROM_TEXT\n@ITEM=1=tea\n1 2\n1\n")["text"].startswith("LOAD BASKETS")
    assert web.upload("damaged.gz", b"\x1f\x8b\x08" + b"\xff" * 40)["text"].startswith("LOAD TABLE")


def test_patterns_that_were_stored_have_no_baskets(web):
    web.run("CREATE TABLE kept AS MINE ITEMSETS FROM (SELECT [1, 2] AS items) LIMIT 3")
    assert "row" not in (step["after"] for step in web.run("FROM kept")["steps"])


def test_a_partition_s_key_may_be_a_struct_or_infinite(web):
    source = "(VALUES ([1], {'a': 'inf'::DOUBLE}), ([1], {'a': 0})) t(items, k)"
    result = web.run(f"MINE ITEMSETS FROM {source} PARTITION BY k WITH SUPPORT 1")
    assert len(web.rows(web.baskets(result, 1))) == 1


def test_values_that_one_double_holds_have_no_histogram(web):
    web.run("CREATE TABLE t AS SELECT (1::BIGINT << 62) + range AS close, range AS apart FROM range(100)")
    close, apart = web.post("describe", params={"table": "t", "wait": 60_000}).json()["columns"]
    assert (bool(close["bins"]), bool(apart["bins"])) == (False, True)


def test_only_so_many_jobs_wait_or_are_remembered(web, monkeypatch):
    monkeypatch.setattr(jobs, "_MOST_WAITING", 1)
    monkeypatch.setattr(jobs, "_MOST_REMEMBERED", 1)
    first, second = web.attempt("SELECT 1"), web.attempt("SELECT 2")
    web.start(FOREVER)  # Closing the workbench must cancel it.
    assert web.post("run", json={"text": "SELECT 3"}).status_code == 429
    assert [web.get(f"jobs/{job['id']}").status_code for job in (first, second)] == [404, 200]


def test_a_fault_of_mql_s_own_ends_the_job(web, capsys):
    job = web.workbench.jobs.start(lambda _: 1 / 0)
    assert web.read(f"jobs/{job.id}", wait=60_000)["error"]["message"] == "MQL failed with ZeroDivisionError"
    assert "Traceback" in capsys.readouterr().err


def test_the_script_says_that_it_starts_from_the_database(serve, folder):
    with mql.connect("old.duckdb") as db:
        db.execute("CREATE TABLE t (a INT)")
    assert "It starts from what old.duckdb held" in serve(folder / "old.duckdb").workbench.script()


def test_an_upload_that_cannot_be_kept_says_why(web, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "open", full)
    answer = web.post("files", params={"name": "a.csv"}, content=DATED)
    assert (answer.status_code, answer.json()["error"]["message"]) == (
        507,
        "the upload could not be kept: No space left on device",
    )


def test_a_compared_pattern_is_counted_once(web):
    rows = "(SELECT range AS b, range % 3 AS p, range % 2 AS item FROM range(12))"
    result = web.run(f"MINE ITEMSETS OF item FROM {rows} GROUP BY b PARTITION BY p WITH SUPPORT 0.5 COMPARE")
    assert result["size"] == "6 rows (2 itemsets in each of 3 partitions)"
