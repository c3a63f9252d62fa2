"""The real prompt, driven through a pseudo-terminal."""

import os
import stat
import sys

import pytest

pexpect = pytest.importorskip("pexpect")

# Neither would end within the test's patience.
ENDLESS_SQL = "SELECT count(*) FROM range(100000000000000) WHERE hash(range) = 7;"
ENDLESS_SEARCH = (
    "MINE MAXIMAL ITEMSETS FROM (SELECT [j FOR j IN range(300) IF hash(i, j) % 10 < 8] FROM range(3000) r(i)) "
    "WITH SUPPORT 1% HAVING len(items) > 40;"
)


def launch(folder, *arguments):
    environment = os.environ | {"XDG_STATE_HOME": str(folder), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    command = ["-m", "mql", *arguments]
    return pexpect.spawn(sys.executable, command, env=environment, encoding="utf-8", timeout=60, dimensions=(30, 200))


@pytest.fixture
def repl(folder):
    with launch(folder) as child:
        child.expect("mql>")
        yield child


def ask(repl, keys, answer):
    repl.send(keys + "\r")
    repl.expect(answer)
    repl.expect("mql>")


def test_statements_span_lines_and_errors_are_survived(repl):
    ask(repl, "SELECT 'a;\rb' AS text,\r 6 * 7;", "42")
    ask(repl, "SELECT nope;", r"\^\^\^\^")
    ask(repl, ".help", "LOAD TABLE")
    repl.send(".quit\r")
    repl.expect(pexpect.EOF)
    assert repl.wait() == 0


@pytest.mark.parametrize(("statement", "sign"), [(ENDLESS_SQL, "running"), (ENDLESS_SEARCH, r"searching itemsets \[")])
def test_ctrl_c_cancels_and_keeps_the_database(repl, statement, sign):
    ask(repl, "CREATE TABLE kept AS SELECT 6 * 7 AS n; SELECT 5 * 5;", "25")
    repl.send(statement + "\r")
    repl.expect(sign)
    repl.sendintr()
    repl.expect("cancelled")
    repl.expect("mql>")
    ask(repl, "MINE ITEMSETS FROM (SELECT [n] FROM kept) LIMIT 1;", r"\{42\}")


def test_an_interrupted_script_exits_with_130(folder):
    with launch(folder, "-c", ENDLESS_SEARCH) as child:
        child.expect("searching itemsets")
        child.sendintr()
        child.expect(pexpect.EOF)
        assert child.wait() == 130


def test_history_is_private_and_lasts(repl, folder):
    ask(repl, "SELECT 6 * 7, len('postgresql://me:hunter2@host');", "42")
    assert "me:***@host" in (folder / "mql/history").read_text()
    assert stat.S_IMODE((folder / "mql/history").stat().st_mode) == 0o600
    with launch(folder) as second:
        second.expect("mql>")
        second.send("\x1b[A")
        second.expect(r"SELECT")
        ask(second, "", "42")
