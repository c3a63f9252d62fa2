import csv
import io
import json
import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from mql.shell.session import Session
from mql.shell.table import write_for_reading
from mql.wording import width
from tests.conftest import EXAMPLES

PURCHASES = f"'{EXAMPLES / 'data/purchases.csv'}'"
TEXTBOOK = f"MINE RULES FROM {PURCHASES} GROUP BY transid WITH SUPPORT 0.7 CONFIDENCE 0.8"
AWKWARD = "SELECT ['a,b', 'c'] AS l, 'inf'::DOUBLE AS x, NULL AS n, 'x|\"y\"' || chr(13) || chr(27) AS t, DATE '2020-01-02' AS d"


def process(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_csv_keeps_every_value(shell):
    _, out, _ = shell("-c", AWKWARD, "--format", "csv")
    assert list(csv.reader(io.StringIO(out))) == [list("lxntd"), ["['a,b', c]", "inf", "", 'x|"y"\r\x1b', "2020-01-02"]]


@pytest.mark.parametrize(("name", "unwrap"), [("json", lambda rows: rows[0]), ("jsonl", dict)])
def test_json_is_valid(shell, name, unwrap):
    _, out, _ = shell("-c", AWKWARD, "--format", name)
    row = unwrap(json.loads(out, parse_constant=pytest.fail))
    assert row == {"l": ["a,b", "c"], "x": "Infinity", "n": None, "t": 'x|"y"\r\x1b', "d": "2020-01-02"}


def test_markdown_keeps_text_as_text(shell):
    _, out, _ = shell("-c", "SELECT '<b>|[a](b)' AS lhs_count", "--format", "markdown")
    assert out == "| lhs_count |\n| --- |\n| \\<b>\\|[a\\](b) |\n"


def test_a_piped_table_is_whole_and_cannot_drive_a_terminal(shell):
    _, out, _ = shell("-c", f"FROM ({AWKWARD}), range(500)")
    assert out.count("\\r\\x1b") == 500
    assert out.endswith("(500 rows)\n")


@pytest.mark.parametrize("screen", [20, 60, 80])
def test_a_terminal_table_fits_and_says_what_it_left_out(db, screen, monkeypatch, capsys):
    result = db.execute(
        "SELECT repeat('日本 word ', 9) AS words, COLUMNS(*) / 3 FROM range(99), (SELECT 1, 2, 3, 4, 5, 6, 7, 8)"
    )
    monkeypatch.setenv("COLUMNS", str(screen))
    write_for_reading(result, sys.stdout, 40, None)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(width, lines)) <= screen
    assert "(the first 40 of 99 rows; no room for" in " ".join(lines)


def test_results_go_to_stdout_and_the_rest_to_stderr(shell):
    code, out, err = shell(
        "-c", f"LOAD TABLE t FROM {PURCHASES}; DELETE FROM t; SELECT 1 AS a; SELECT nope; SELECT 2", "--format", "csv"
    )
    assert (code, out) == (1, "a\n1\n")
    assert "loaded 12 rows" in err
    assert "^^^^" in err


def test_database_scripts_tables_and_parameters(shell, folder):
    (folder / "one.mql").write_text("CREATE TABLE t AS SELECT $n + 1 AS n, $code AS code, count(*) AS lines FROM p")
    (folder / "two").write_text("SHOW TABLES; FROM t")
    table = f"p={EXAMPLES / 'data/purchases.csv'}"
    assert shell("a.duckdb", "one.mql", "--table", table, "--param", "n=1", "--param", "code=007")[0] == 0
    assert shell("a.duckdb", "--readonly", "-f", "two", "--format", "csv") == (
        0,
        "name\nt\n\nn,code,lines\n2,007,12\n",
        "",
    )
    assert shell("a.duckdb", "--readonly", "-c", "DROP TABLE t")[0] == 1


@pytest.mark.parametrize(
    "arguments", ["--format xml", "--param x", "a.db b.db", "missing.mql", "--readonly", "SELECT\t1"]
)
def test_wrong_usage_exits_with_2(shell, folder, arguments):
    assert shell(*arguments.split(" "))[0] == 2
    assert not list(folder.iterdir())


def test_piped_input_runs():
    done = process("-m", "mql", "--format", "csv", input="SELECT 'é' AS a;")
    assert (done.returncode, done.stdout) == (0, "a\né\n")


def test_a_closed_pipe_is_no_error():
    command = [sys.executable, "-m", "mql", "--format", "csv", "-c", "FROM range(1000000)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)


@pytest.mark.parametrize(("statement", "unwanted"), [("SELECT 1", ["numba", "pandas"]), (TEXTBOOK, ["pandas"])])
def test_start_up_imports_no_more_than_it_needs(statement, unwanted):
    program = "import sys, mql.shell.cli as c; c.run(['-c', sys.argv[1]]); print(*sys.modules)"
    modules = process("-c", program, statement, check=True).stdout.split()
    assert "duckdb" in modules
    assert not set(unwanted) & set(modules)


def test_without_a_usable_cache_it_compiles_and_says_so(folder):
    (folder / "file").touch()
    environment = {
        "NUMBA_CACHE_DIR": str(folder / "file/cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    done = process("-m", "mql", "-c", TEXTBOOK, env=os.environ | environment)
    assert "(2 rows)" in done.stdout
    assert done.stderr.count("compiling") == 1


def test_a_second_process_compiles_nothing():
    process("-m", "mql", "-c", TEXTBOOK, check=True)
    program = (
        "import sys, mql, numba.core.event as e\n"
        "with e.install_recorder('numba:compile') as seen: mql.query(sys.argv[1])\n"
        "print(len(seen.buffer))"
    )
    assert process("-c", program, TEXTBOOK, check=True).stdout == "0\n"


def test_a_parameter_may_be_a_list_of_numbers(shell):
    statement = "SELECT distance, $text AS text FROM (FIND SEQUENCES FROM (SELECT [1, 2]) NEAR $q LIMIT 1)"
    outcome = shell("-c", statement, "--param", "q=[1, -2.0]", "--param", "text=[a]", "--format", "csv")
    assert outcome[:2] == (0, "distance,text\n4.0,[a]\n")


def test_the_version(shell):
    assert shell("--version")[:2] == (0, f"mql {version('mql-mining')}\n")


def test_a_parameter_in_quotes_is_text(shell):
    assert (
        shell("--format", "csv", "--param", "n='7'", "-c", "SELECT typeof($n) AS t, $n AS n")[1] == "t,n\nVARCHAR,7\n"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--report", "out.html"], "--report needs a script, or statements after -c"),
        (["serve", "--time-limit", "0"], "a limit must be at least 1"),
        (["serve", "--readonly"], "--readonly needs a database file"),
    ],
)
def test_arguments_that_do_not_go_together(shell, folder, monkeypatch, arguments, message):
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    code, _, errors = shell(*arguments)
    assert code == 2
    assert message in errors


def test_a_report_says_that_its_script_was_interrupted(shell, folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Session, "show", interrupt)
    assert shell("--report", "out.html", "-c", "SELECT 1") == (130, "", "interrupted\n")
    assert "interrupted" in (folder / "out.html").read_text("utf-8")
