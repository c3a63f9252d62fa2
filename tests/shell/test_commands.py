"""The shell's commands, `_`, and results as a terminal shows them."""

import io
import os
import subprocess
import sys

import pytest

from mql.shell import warm_up
from mql.shell.table import write_for_reading
from mql.wording import width


@pytest.fixture
def typed(shell, folder):
    def run(*lines, arguments=()):
        return shell(*arguments, "--format", "csv", "-c", "\n".join(lines))

    return run


def test_the_demo_hides_and_changes_nothing(typed, folder):
    typed("CREATE TABLE purchases AS SELECT 7 AS mine;", arguments=["own.duckdb"])
    before = (folder / "own.duckdb").read_bytes()
    for arguments in (["own.duckdb"], ["own.duckdb", "--readonly"]):
        outcome = typed(
            ".demo", ".demo", "SELECT mine, count(*) n FROM purchases, insurance GROUP BY 1;", arguments=arguments
        )
        assert outcome == (0, "mine,n\n7,9\n", "")
    assert (folder / "own.duckdb").read_bytes() == before
    assert typed(".demo", "CREATE TABLE orders AS SELECT 1 AS later; FROM orders")[1] == "later\n1\n"


def test_the_last_result_is_whole_keeps_its_types_and_hides_nothing(typed):
    assert typed("SELECT 1::HUGEINT AS a FROM range(99); SELECT count(*) n, min(typeof(a)) t FROM _")[1].endswith(
        "99,HUGEINT\n"
    )
    assert typed("SELECT [1] AS l; MINE ITEMSETS FROM _ LIMIT 1; SHOW TABLES")[1].endswith("[1],1,1.0\n\nname\n")
    for kind in ("", "TEMP"):
        assert typed(f"SELECT 1; CREATE {kind} TABLE _ AS SELECT 2 AS own; SELECT 3; FROM _")[1].endswith("own\n2\n")
    assert typed("SELECT 1; CREATE VIEW v AS FROM _")[0] == 1


def test_tables_schema_and_models(typed):
    setup = "CREATE TABLE t (a INT, b TEXT); CREATE MODEL m AS MINE RULES FROM (SELECT [1, 2]) LIMIT 1;"
    assert typed(setup, "\\dt t*")[1] == 'name,kind,columns\nt,table,"a, b"\n'
    assert typed(setup, ".tables")[1].splitlines()[1].startswith("m,model,")
    assert typed(setup, "\\d T;")[1] == "column,type\na,INTEGER\nb,VARCHAR\n"
    assert typed(setup, ".models")[1].splitlines()[1].startswith("m,rules,")


def test_read_mode_output_timer_and_quit(typed, folder):
    (folder / "a script.mql").write_text("SELECT 1 AS a; SELECT 2 AS a")
    (folder / "out").write_text("old")
    lines = [
        ".mode JSONL",
        ".output out",
        ".read 'a script.mql'",
        ".output",
        ".timer on",
        "SELECT 3 AS a;",
        ".quit",
        "SELECT 4",
    ]
    code, out, err = typed(*lines)
    assert (code, out, (folder / "out").read_text()) == (0, '{"a": 3}\n', '{"a": 1}\n{"a": 2}\n')
    assert err.endswith("s)\n")


def test_open_and_output_lose_nothing(typed):
    assert "would lose t" in typed("CREATE TABLE t (a INT);", ".open new.duckdb")[2]
    assert typed("CREATE TABLE t (a INT);", ".open --discard new.duckdb", "CREATE TABLE kept (a INT);")[0] == 0
    assert "is an open database" in typed(".output new.duckdb", "SELECT 1", arguments=["new.duckdb"])[2]
    assert typed(".demo", "\\c new.duckdb", "SHOW TABLES")[1] == "name\nkept\n"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (".tabels", "did you mean .tables?"),
        (".mode xml", "write .mode [table|csv"),
        (".maxrows few", "a whole number"),
        (".read", "needs a file"),
        (".read missing.mql", "missing.mql"),
        (".output no/such/folder", "cannot write"),
        (".schema nothing", "there is no table"),
        (".help mine rulez", "did you mean MINE RULES?"),
        (".demo\n\nSELECT nope", "line 3, column 8"),
    ],
)
def test_a_slip_gets_a_hint(typed, line, said):
    code, _, err = typed(line)
    assert code == 1
    assert said in err


def test_help_gives_syntax_options_and_an_example(typed):
    page = typed(".help rules sequence")[1]
    assert all(part in page for part in ("SEQUENCE BY column", "MAXGAP value", "(default 0)", "FROM orders"))
    assert "MINE ITEMSETS:" in typed(".help closed itemsets")[1]


def test_help_breaks_a_long_line_of_syntax_between_words(typed, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    assert "TREE OF] statement [TITLE text] [TO path]" in " ".join(typed(".help plot")[1].split())
    assert "[PARTITION BY columns]" in typed(".help mine tree")[1]


def on_terminal(db, query, monkeypatch, columns=80):
    monkeypatch.setenv("COLUMNS", str(columns))
    out = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    write_for_reading(db.execute(query), out, 40, None)
    return out.buffer.getvalue().decode().splitlines()


@pytest.mark.parametrize(
    ("query", "lines"),
    [
        ("SELECT [['pen'], ['ink', 'milk']] AS sequence", ["<{pen} {ink, milk}>"]),
        ("SELECT [['a']] AS lhs, ['b}', 'c'] AS rhs", ["<{a}> => {'b}', c}"]),
        ("SELECT 'a' AS lhs, [1] AS items, [1] AS other", ["a    {1}    [1]"]),
        ("SELECT [1, 8, NULL, 'inf'::DOUBLE] AS points", ["▁█·· [1.0, 8.0, NULL, inf]"]),
        ("SELECT [NULL, 'inf'::DOUBLE] AS points", ["[NULL, inf]"]),
        ("SELECT [(i = 1)::INT FOR i IN range(9000)] AS points", ["█" + "▁" * 29 + " 9,000 points, 0 to 1"]),
        ("SELECT unnest([1, 0.25, NULL]::DOUBLE[]) AS x", ["1.00", "0.25", "NULL"]),
        ("SELECT unnest([2 / 3, 3e-9]) AS x", ["0.6667", " 3e-09"]),
    ],
)
def test_readable_forms(db, monkeypatch, query, lines):
    assert on_terminal(db, query, monkeypatch)[2:-1] == lines


@pytest.mark.parametrize("columns", [10, 30, 80])
def test_a_table_fits_the_terminal(db, monkeypatch, columns):
    query = "SELECT ['日本', repeat('long ', 9)] AS lhs, ['b'] AS rhs, range(99) AS points, 1 / 3 FROM range(50)"
    assert max(map(width, on_terminal(db, query, monkeypatch, columns))) <= columns


def test_warming_up_leaves_a_mark_and_ends_with_its_parent(folder, monkeypatch):
    with warm_up.start() as compiler:
        assert compiler.wait() == 0
    program = "from mql.kernels.cache import completion_mark; assert completion_mark().exists()"
    subprocess.run([sys.executable, "-c", program], check=True)

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(folder / "cache"))
    monkeypatch.setenv("TMPDIR", str(folder))
    with warm_up.start() as compiler:
        compiler.stdin.close()
        compiler.wait()
    assert os.listdir(folder) == ["cache"]
    assert not list(folder.rglob("compiled-*"))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([".help"], "Statements, besides all of DuckDB's SQL"),
        ([".help .maxrows"], ".maxrows"),
        ([".help find"], "FIND CONFOUNDERS"),
        ([".mode"], "results are written as csv"),
        ([".maxrows 7", ".maxrows"], "shows 7 rows"),
        ([".maxrows all", ".maxrows"], "shows all rows"),
        (["SELECT 1 AS a;", ".schema _"], "column,type\na,INTEGER\n"),
        (["CREATE TABLE s (a INT); CREATE TABLE t (b DATE);", ".schema"], "s,a,INTEGER\nt,b,DATE\n"),
        ([".mode json", "SELECT 1.50 AS a, 2 AS a"], '{"a": 1.50, "a_1": 2}'),
    ],
)
def test_a_command_answers(typed, lines, words):
    code, out, errors = typed(*lines)
    assert code == 0
    assert words in out + errors


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["BEGIN;", ".demo"], "the demo cannot be loaded inside a transaction"),
        (["BEGIN;", ".open other.duckdb"], "a transaction is open"),
        ([".edit"], "there is no statement to edit here"),
    ],
)
def test_a_command_out_of_place_is_refused(typed, lines, message):
    code, _, errors = typed(*lines)
    assert code == 1
    assert f"error: {message}" in errors.splitlines()


def test_a_dot_that_opens_a_line_within_a_statement_is_no_command(typed):
    assert typed("FROM (SELECT 5 AS a) t SELECT t", ".a")[1] == "a\n5\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_output_to_a_full_disk_is_an_error(typed):
    code, _, errors = typed(".output /dev/full", "SELECT 1")
    assert (code, errors.splitlines()[0]) == (1, "error: cannot write /dev/full: No space left on device")


def test_the_summary_names_what_was_found_and_in_what(shop, monkeypatch):
    last = on_terminal(shop, "MINE ITEMSETS FROM Purchases GROUP BY transid WITH SUPPORT 0.7", monkeypatch)[-1]
    assert "5 itemsets from 4 baskets" in last


def test_the_summary_counts_a_compared_pattern_once(shop, monkeypatch):
    compared = "MINE ITEMSETS FROM Purchases GROUP BY transid PARTITION BY month(date) WITH SUPPORT 1 COMPARE"
    last = on_terminal(shop, f"{compared} HAVING len(items) = 2", monkeypatch)[-1]
    assert "4 rows (2 itemsets in each of 2 partitions)" in last
    assert "1 row " in on_terminal(shop, f"FROM ({compared}) LIMIT 1", monkeypatch)[-1]
