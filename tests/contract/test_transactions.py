"""A statement reads one state of the database and happens whole; a script ends what it begins; notes are kept."""

import decimal
from itertools import count

import pyarrow as pa
import pytest

import mql
from mql.binder.workspace import State, Workspace
from mql.data.catalog import Catalog
from mql.data.database import Database
from mql.data.rows import Rows
from mql.data.types import BIGINT, Column
from tests.support.scale import little_capacity

ROWS = "SELECT i // 3 AS k, 'v' || (i * i) % 5 AS item, (i % 7)::DOUBLE AS x, i % 7 > 2 AS y FROM range(60) r(i)"
CHANGE = "DELETE FROM t WHERE k % 2 = 0; UPDATE t SET x = 9 - x; INSERT INTO t VALUES (99, 'new', 50, true)"
TREE = "MINE TREE PREDICTING y OF x FROM t"
ITEMSETS = "MINE ITEMSETS OF item FROM t GROUP BY k WITH SUPPORT COUNT 1"
GUESS = "CREATE TABLE g AS FROM 'dates.csv'"


@pytest.fixture
def pair(folder):
    with mql.connect("shared.duckdb") as one, mql.connect("shared.duckdb") as other:
        one.execute(f"CREATE TABLE t AS {ROWS}")
        yield one, other


@pytest.fixture
def dates(folder):
    (folder / "dates.csv").write_text("k,d\n1,05/04/2025\n")


def after_each_query(monkeypatch, db, act):
    wait = Database._wait

    def waited(self, *arguments):
        outcome = wait(self, *arguments)
        if self is db._database:
            act()
        return outcome

    monkeypatch.setattr(Database, "_wait", waited)


@pytest.mark.parametrize(
    ("statement", "check", "room"),
    [
        (f"{ITEMSETS} SAMPLE 50%", None, None),
        ("MINE ITEMSETS OF item, x FROM t WITH SUPPORT COUNT 1", None, None),
        (ITEMSETS, None, 2000),
        (TREE, None, 2000),
        (f"SELECT (SELECT count(*) FROM t), sum(count) FROM ({ITEMSETS})", None, None),
        ("MINE ICEBERG item, sum(x) FROM t GROUP BY item HAVING count(*) >= 2 ORDER BY item", None, None),
        ("PREDICT FROM t USING m WITH SAMPLE COUNT 9", None, None),
        (f"EVALUATE ({TREE}) WITH FOLDS 2", None, None),
        (f"CREATE OR REPLACE MODEL n AS {TREE} WITH SAMPLE 50%", "FROM n", None),
        (f"COPY (SELECT count(*), (SELECT sum(x) FROM t) FROM ({ITEMSETS})) TO 'o.csv'", "FROM 'o.csv'", None),
        (f"PLOT SELECT count(*) AS n, (SELECT sum(x) FROM t) AS x FROM ({ITEMSETS})", None, None),
    ],
)
def test_a_statement_sees_one_state_while_another_connection_writes(pair, monkeypatch, statement, check, room):
    one, other = pair

    def answer():
        with monkeypatch.context() as patch:
            if is_disturbed:
                after_each_query(patch, one, write)
            if room:
                with little_capacity(room):
                    return one.execute(statement).fetchall()
            result = one.execute(statement)
        return (one.execute(check) if check else result).fetchall()

    def write():
        """Once the statement has begun to read, its table changes after every query."""
        if next(queries):
            other.execute(CHANGE)
        else:
            one._database._connection.execute("FROM t LIMIT 1").fetchall()

    one.execute(f"CREATE MODEL m AS {TREE}")
    is_disturbed = False
    expected = answer()
    is_disturbed, queries = True, count()
    assert answer() == expected
    assert next(queries) > 2
    assert (one.transaction(), one.execute("SELECT max(k) FROM t").fetchall()) == (None, [(99,)])


@pytest.mark.parametrize(
    "statement",
    [
        "LOAD TABLE u FROM 'dates.csv'",
        "LOAD OR REPLACE TABLE t FROM 'dates.csv'",
        f"CREATE MODEL m AS {TREE}",
        f"INSERT INTO t (k) SELECT count FROM ({ITEMSETS})",
    ],
)
def test_a_statement_cancelled_after_any_query_leaves_nothing(db, dates, monkeypatch, statement):
    def state():
        return db.execute("SELECT (FROM t SELECT count(*)), list(table_name) FROM information_schema.tables").fetchall()

    db.execute(f"CREATE TABLE t AS {ROWS}")
    before = state()
    for moment in count():
        queries = count()
        with monkeypatch.context() as patch:
            after_each_query(patch, db, lambda: next(queries) == moment and db.cancel())  # noqa: B023
            try:
                db.execute(statement)
                break
            except mql.Error as error:
                assert "cancelled" in error.message
        assert (state(), db.transaction()) == (before, None)
    assert moment > 2 and state() != before


def test_two_connections_store_their_first_objects_at_once(pair, monkeypatch):
    one, other = pair
    create = Catalog.create

    def overtaken(*arguments):
        monkeypatch.setattr(Catalog, "create", create)
        other.execute(f"CREATE MODEL b AS {TREE}")
        return create(*arguments)

    monkeypatch.setattr(Catalog, "create", overtaken)
    one.execute(f"CREATE MODEL a AS {TREE}")
    assert [model.name for model in other.models()] == ["a", "b"]


def test_an_aborted_transaction_does_not_pass_for_a_commit(db):
    with pytest.raises(mql.Error, match="aborted"), db._database.atomically():
        db._database.fetch("CREATE TABLE t (a INTEGER)")
        db._database.fail_transaction()
    assert (db.tables(), db.transaction()) == ([], None)


@pytest.mark.parametrize("begin", ["BEGIN", "START TRANSACTION", "EXPLAIN ANALYZE BEGIN", "EXPLAIN (ANALYZE) BEGIN"])
def test_a_statement_joins_the_users_transaction(db, begin):
    db.execute(f"{begin}; CREATE TABLE t AS {ROWS}; CREATE MODEL m AS {TREE}; PREDICT FROM t USING m")
    assert db.transaction() == "open"
    db.execute("ROLLBACK")
    assert db.tables() == []


def test_a_refused_question_to_the_binder_spoils_no_transaction(db):
    db.execute(f"CREATE TABLE t AS {ROWS}")
    for begin in ("", "BEGIN;"):
        assert len(db.execute(f"{begin} MINE TREE PREDICTING y OF rank() OVER (ORDER BY x) AS r FROM t")) > 1


def test_what_refuses_a_transaction_gets_none(pair):
    one, _ = pair
    one.execute(f"{ITEMSETS}; INSERT INTO t FROM t; FORCE CHECKPOINT; VACUUM; EXPLAIN ANALYZE CALL checkpoint()")
    one.execute(f"ATTACH 'b.duckdb'; CREATE TABLE b.u AS {ITEMSETS}; DETACH b; ATTACH 'c.duckdb'")
    one.execute("COPY FROM DATABASE shared TO c")
    assert len(one.execute("FROM c.t")) == 120


def test_a_shard_is_freed_before_the_transaction_ends(db):
    with db._database.atomically(), Workspace(db._database, State()) as workspace:
        before = pa.total_allocated_bytes()
        with workspace.inner() as inner:
            view = inner.view(Rows.of([Column("a", BIGINT)], [pa.repeat(1, 100_000)]))
            assert db._database.fetch(f"SELECT sum(a) FROM ({view})") == [(100_000,)]
        assert pa.total_allocated_bytes() < before + 100_000


@pytest.mark.parametrize("way", ["script", "-f", "-c", "pipe", ".quit", ".read"])
def test_a_run_that_ends_inside_begin_is_rolled_back(shell, folder, monkeypatch, way):
    text = "CREATE TABLE t (a INTEGER);\nBEGIN; INSERT INTO t VALUES (1);"
    (folder / "s.mql").write_text(text)
    ways = {"script": ["s.mql"], "-f": ["-f", "s.mql"], "-c": ["-c", text], "pipe": []}
    ways |= {".quit": ["-c", f"{text}\n.quit"], ".read": ["-c", ".read s.mql"]}
    with open("s.mql") as piped:
        monkeypatch.setattr("sys.stdin", piped)
        code, _, said = shell("d.duckdb", *ways[way], "--report", "r.html")
    assert (code, said.count("rolled back")) == (1, 1) and "line 2, column 1" in said
    assert "rolled back" in (folder / "r.html").read_text()
    assert shell("d.duckdb", "-c", "SELECT count(*) AS n FROM t", "--format", "csv")[:2] == (0, "n\n0\n")


def test_a_transaction_may_span_several_texts_and_a_failure_says_what_became_of_it(shell):
    assert shell("-c", "BEGIN", "-c", "CREATE TABLE t (a INTEGER)", "-c", "COMMIT") == (0, "", "")
    code, _, said = shell("-c", "BEGIN; FROM nowhere")
    assert (code, said.count("rolled back")) == (1, 1)


def test_run_ends_its_own_transaction_and_leaves_the_callers(db, folder):
    for name, text in {"open": "BEGIN; FROM range(1)", "fails": "BEGIN; FROM nowhere", "plain": "SELECT 1"}.items():
        (folder / f"{name}.mql").write_text(text)
    with pytest.raises(mql.Error, match="left open"):
        db.run("open.mql")
    assert db.transaction() is None
    with pytest.raises(mql.Error, match="nowhere") as caught:
        db.run("fails.mql")
    assert (db.transaction(), caught.value.notes) == (None, ["the open transaction was rolled back"])
    db.execute("BEGIN")
    db.run("plain.mql")
    assert db.transaction() == "open"


def test_a_result_and_an_error_have_the_notes_of_all_statements(db, dates, folder):
    (note,) = db.execute(f"{GUESS}; SELECT 1").notes
    assert "DATES" in note
    (folder / "s.mql").write_text("FROM 'dates.csv'; FROM 'dates.csv'; SELECT 1")
    assert db.run("s.mql").notes == [note, note]
    for failing, notes in [("SELECT nothing FROM 'dates.csv'", [note, note]), ("SELECT 'a", [note])]:
        with pytest.raises(mql.Error) as caught:
            db.execute(f"FROM 'dates.csv'; {failing}")
        assert caught.value.notes == notes


def test_the_shell_shows_each_note_once(shell, dates, folder):
    code, _, said = shell("-c", f"{GUESS}; SELECT nothing FROM 'dates.csv'", "--report", "r.html")
    assert (code, said.count("note: dates.csv"), (folder / "r.html").read_text().count('note">dates.csv')) == (1, 2, 2)


def test_the_workbench_gives_an_error_its_own_notes(web):
    named = "SELECT nothing FROM (MINE ITEMSETS FROM (SELECT 1 AS count, ['a'] AS items) PARTITION BY count LIMIT 1)"
    job = web.attempt(f"SELECT 1; {named}")
    assert job["results"][0]["notes"] == [] and "source_count" in job["error"]["notes"][0]


@pytest.mark.parametrize("rounding", [decimal.ROUND_UP, decimal.ROUND_DOWN])
def test_the_hosts_decimal_context_changes_nothing(db, rounding):
    baskets = "(SELECT [i < 1235] AS items FROM range(10000) r(i))"
    events = "(VALUES (1, 0.0, 'a'), (1, 12.35, 'b')) v(k, at_, item) GROUP BY k SEQUENCE BY at_"
    statements = {
        f"MINE ITEMSETS FROM {baskets} WITH SUPPORT 12.36%": 1,
        f"MINE ITEMSETS FROM {baskets} WITH SUPPORT 12.35%": 2,
        f"MINE ITEMSETS FROM {baskets} WITH SUPPORT $share": 2,
        f"MINE ITEMSETS FROM {baskets} WITH SUPPORT COUNT 1235 HAVING support >= 0.1235": 2,
        f"MINE SEQUENCES FROM {events} WITH SUPPORT 1 MAXGAP 12.35": 3,
        f"MINE SEQUENCES FROM {events} WITH SUPPORT 1 MAXGAP 12.34": 2,
        "MINE ICEBERG k FROM (VALUES (1, 12.35), (2, 12.34)) v(k, x) GROUP BY k HAVING sum(x) >= 12.35": 1,
    }
    traps = list(decimal.getcontext().traps)
    with decimal.localcontext(prec=2, rounding=rounding, Emax=2, Emin=-1, flags=[], traps=traps) as own:
        found = {text: len(db.execute(text, {"share": "12.35%"})) for text in statements}
        assert db.execute("SELECT 12345.678").fetchall() == [(decimal.Decimal("12345.678"),)]
        assert "12345.678" in db.execute("SELECT 12345.678").html()
        assert db.execute("SELECT 'a' AS k, 12345.678 AS v UNION ALL SELECT 'b', 0.001").picture().spec()
        assert decimal.getcontext() is own and not any(own.flags.values())
    assert found == statements
