"""The real prompt, driven through a pseudo-terminal."""

import re
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.contract.test_cancelling import ENDLESS_SEARCH, ENDLESS_SQL
from tests.support.terminal import Terminal

PASTE = "\x1b[200~{}\x1b[201~"
UP, RIGHT, CTRL_C, CTRL_D, CTRL_R = "\x1b[A", "\x1b[C", "\x03", "\x04", "\x12"
COLOUR = re.compile(r"\x1b\[(\d+;)*(3[0-8]|9[0-7])(;\d+)*m")


@pytest.fixture
def repl(folder):
    with Terminal(folder) as terminal:
        terminal.ready()
        yield terminal


def test_a_newcomer_completes_a_statement_and_mines(repl):
    repl.ask(".demo", "Try one of these")
    repl.type("mine ru\t", "mql> mine rules")
    repl.type(" ", "MINE RULES needs FROM source")
    repl.type("from pu\t", "mine rules from purchases")
    repl.type(" group by \t", "custid   BIGINT")
    repl.type("\t", "group by transid")
    repl.type("\r with sup\t", "group by transid with support")
    repl.until(lambda: "SUPPORT share|COUNT n: the share" in repl.text)
    row = repl.screen.buffer[repl.screen.cursor.y]
    assert [row[repl.line.index(word)].fg for word in ("rules", "purchases", "support")] == ["blue", "default", "cyan"]
    repl.ask(" 70%;", "(4 rules from 4 baskets, depth first, ")
    assert "{pen} => {ink}" in repl.text
    repl.ask("SELECT lhs, rhs FROM _ WHERE confidence = 1;", "(2 rules, ")
    repl.child.send(CTRL_D)
    assert repl.exit_code() == 0


def test_statements_span_lines_and_errors_are_survived(repl):
    repl.ask("SELECT 'a;\r.b' AS text,\r 6 * 7;", 42)
    repl.ask("BEGIN;", "in a transaction")
    repl.ask("SELECT nope;", "^^^^")
    assert "the transaction failed" in repl.text
    repl.type("RO\t", "ROLLBACK")
    repl.type(CTRL_C, "mql> ")
    repl.ready()
    repl.ask("ROLLBACK; SELECT 7 * 7;", 49)
    repl.type(PASTE.format(".maxrows 2\nSELECT 8 * 8;\nFROM\trange(1000000);\n"), "range(1000000)")
    assert repl.numbers == [42, 49]
    repl.ask("", "(the first 2 of 1,000,000 rows")
    assert repl.numbers == [42, 49, 64, 0, 1]
    repl.ask("help", "LOAD TABLE")
    repl.child.send("\\q\r")
    assert repl.exit_code() == 0


def test_ctrl_c_cancels_and_keeps_the_database(repl):
    repl.ask("CREATE TABLE kept AS SELECT 6 * 7 AS n;", "(done: 1 row")
    for times, (statement, sign) in enumerate([(ENDLESS_SQL, "running"), (ENDLESS_SEARCH, "searching itemsets [")], 1):
        repl.type(statement + "\r", sign)
        repl.child.sendintr()
        repl.until(lambda times=times: repl.text.count("cancelled") == times)
        repl.ready()
    repl.ask("MINE ITEMSETS FROM (SELECT [n] FROM kept) LIMIT 1;", "{42}")


def test_an_interrupted_script_exits_with_130(folder):
    with Terminal(folder, "-c", ENDLESS_SEARCH) as terminal:
        terminal.until(lambda: "searching itemsets" in terminal.text)
        terminal.child.sendintr()
        assert terminal.exit_code() == 130


def test_history_is_private_and_is_recalled_suggested_and_searched(repl, folder):
    repl.ask("SELECT 6 * 7, len('postgresql://me:hunter2@host');", 42)
    repl.ask("SELECT 5 * 5;", 25)
    assert "me:***@host" in (folder / "mql/history").read_text()
    assert stat.S_IMODE((folder / "mql/history").stat().st_mode) == 0o600
    with Terminal(folder) as second:
        second.ready()
        second.type(UP, "SELECT 5 * 5;")
        second.ask("", 25)
        second.type("SELECT 6", "SELECT 6 * 7, len(")
        second.ask(RIGHT, 42)
        second.type(CTRL_R + "5 \r", "mql> SELECT 5")
        second.until(lambda: second.text.count("mql> SELECT 5 * 5;") == 2)


def test_a_statement_goes_to_the_editor_and_back(folder):
    with Terminal(folder, VISUAL="sed -i s/6/60/") as repl:
        repl.ready()
        repl.type("SELECT 6 * 7;\x18\x05", "SELECT 60 * 7;")
        repl.ask("", 420)
        repl.type("\\e\r", "SELECT 600 * 7;")
        repl.ask("", 4200)


def test_names_and_items_cannot_drive_the_terminal(folder):
    name = "t</script><b>x\x1b]0;owned\x07\x1b[41m"
    shown = "t</script><b>x\\x1b]0;owned\\x07\\x1b[41m"
    file = f"{name.replace('/', '')}.duckdb"
    create = f"""CREATE TABLE "{name}" AS SELECT ['{name}'] AS items, 1 AS "{name}"; CREATE TABLE t2 (a INT)"""
    subprocess.run([sys.executable, "-m", "mql", file, "-c", create], check=True)
    with Terminal(folder, file, columns=200) as repl:
        repl.ready()
        assert shown.replace("/", "") in repl.screen.display[-1]
        repl.ask(".tables", "(2 rows)")
        repl.ask(".schema", "(3 rows)")
        repl.type("SELECT * FROM \t", f' "{shown}"')
        repl.type("\t\t", 'FROM "t</script>')
        repl.ask("\r;", f"{{'{shown}'}}")
        repl.ask("SELECT error(items[1]) FROM _;", f"error: {shown}")
        assert "\x1b]0;" not in repl.raw
        assert "\x1b[41m" not in repl.raw


def test_no_colour_a_narrow_window_and_no_home(folder):
    (folder / "file").touch()
    with Terminal(folder, columns=24, NO_COLOR="1", HOME=str(folder / "file"), XDG_STATE_HOME="") as repl:
        repl.ready()
        repl.ask("SELECT 'a' AS words, 6 * 7 AS n, repeat('x', 40) AS lost;", "for lost)")
        assert re.search(r"\na +42\n", repl.text)
        repl.ask("SELECT nope;", "hint:")
        repl.type(UP, "mql> SELECT nope;")
        assert not COLOUR.search(repl.raw)


def test_a_pipe_gets_only_results_and_may_close(folder):
    with Terminal(folder, "--format", "csv", piped_to="head -2 >kept") as repl:
        repl.ready()
        repl.child.send("SELECT [range] AS items FROM range(1000000);\r")
        assert repl.exit_code() == 0
    assert (folder / "kept").read_text() == "items\n[0]\n"


def test_commands_say_what_they_did_at_the_prompt(repl):
    repl.ask(".tables", ".demo loads some to try")
    repl.ask(".timer off", "the timer is off")
    repl.ask(".output rows.txt", "results go to rows.txt as table")
    repl.ask("SELECT 1 AS one;", "wrote 1 row to")
    repl.ask(".output", "results go here")
    repl.ask("CREATE TABLE t AS FROM range(3);", "done: 3 rows")
    repl.ask("SELECT 6 * 7;", 42)
    assert Path("rows.txt").read_text().startswith("one\n")
