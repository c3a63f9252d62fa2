import json

import pandas as pd
import polars as pl
import pytest
from IPython.core.interactiveshell import InteractiveShell
from jupyter_client.manager import run_kernel

import mql
from tests.conftest import EXAMPLES
from tests.contract.test_cancelling import ENDLESS_SQL


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance()
    shell.run_cell("%load_ext mql").raise_error()
    shell.user_ns["Sales"] = pd.DataFrame({"basket": [1, 1, 2], "item": ["pen", "<b>ink", "pen"]})
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def value(shell, cell):
    outcome = shell.run_cell(cell)
    outcome.raise_error()
    return outcome.result


def test_a_cell_names_frames_and_variables_and_shows_a_table(shell):
    shell.user_ns["least"] = 0.5
    result = value(shell, "%%mql found =\nMINE ITEMSETS FROM sales GROUP BY basket WITH SUPPORT $least")
    assert result is shell.user_ns["found"] and len(result) == 3
    page = shell.display_formatter.format(result)[0]["text/html"]
    assert "<table>" in page and "&lt;b&gt;ink" in page and "<b>" not in page
    assert value(shell, "%mql SELECT count(*) FROM found WHERE count < {'a': 2}.a").fetchall() == [(2,)]


def test_plot_shows_a_picture(shell):
    shown = shell.display_formatter.format(value(shell, "%mql PLOT Sales"))[0]
    assert shown["image/svg+xml"].startswith("<svg") and "text/html" not in shown


def test_frames_are_read_as_they_are_now_and_never_hide_a_table(shell):
    assert len(value(shell, "%mql FROM Sales")) == 3
    shell.user_ns["Sales"] = pl.DataFrame({"basket": [1, 2]})
    assert len(value(shell, "%mql FROM Sales")) == 2
    assert len(value(shell, "%%mql\nCREATE TABLE sales AS FROM Sales LIMIT 1; FROM sales")) == 1


def test_a_cell_can_use_a_connection_and_leaves_nothing_in_it(shell, db):
    shell.user_ns["db"] = db
    assert value(shell, "%%mql db\nCREATE TABLE kept AS FROM Sales") is None
    assert db.execute("SHOW TABLES").fetchall() == [("kept",)]


def test_an_error_stops_the_cell_without_a_traceback(shell, capsys):
    assert isinstance(shell.run_cell("%%mql\nSELECT 1;\nFROM nowhere").error_in_exec, mql.Error)
    shown = "".join(capsys.readouterr())
    assert "line 2, column 6" in shown and "Traceback" not in shown


def test_each_note_is_shown_once_even_before_an_error(shell, capsys, folder):
    (folder / "f.csv").write_text("k,d\n1,05/04/2025\n")
    shell.run_cell("%%mql\nCREATE TABLE t AS FROM 'f.csv';\nSELECT nothing FROM 'f.csv'")
    assert "".join(capsys.readouterr()).count("note: f.csv") == 2


def test_notes_stand_under_their_table(shell, db):
    result = db.execute('MINE CLUSTERS FROM (SELECT range AS id, range % 2 AS "<b>" FROM range(30)) WITH K 2')
    shown = shell.display_formatter.format(result)[0]
    assert "note: the columns used are &lt;b&gt;" in shown["text/html"].partition("</table>")[2]
    assert "note: the columns used are <b>" in shown["text/plain"]


def test_a_real_kernel_without_ipywidgets(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))

    def shown(cell, status="ok"):
        messages = []
        reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=120)["content"]
        assert reply["status"] == status, reply
        # A cell that is slow, as on a busy machine, also has a line of progress. Only that has a display id.
        outputs = [message["content"] for message in messages if not message["content"].get("transient")]
        return [one.get("data") or one["traceback"] for one in outputs if one.keys() & {"data", "traceback"}]

    with run_kernel(kernel_name="python3", cwd=tmp_path) as kernel:
        shown("import sys; sys.modules['ipywidgets'] = None\n%load_ext mql")
        shown("import mql, pyarrow; sales = pyarrow.table({'k': [1, 1, 2], 'item': ['pen', 'ink', 'pen']})")
        (table,) = shown("%%mql found =\nMINE ITEMSETS FROM sales GROUP BY k WITH SUPPORT 1")
        assert "pen" in table["text/html"] and "ink" not in table["text/html"]
        assert shown("mql.query('FROM t SELECT count', t=found).fetchall()") == [{"text/plain": "[(2,)]"}]
        assert shown("db = mql.connect('a.duckdb', sandbox=True); len(db.execute('FROM range(3)'))") == [
            {"text/plain": "3"}
        ]
        # By default a kernel aborts whatever reaches it in the moments after an error.
        waiting, texts = kernel.execute(f"%mql {ENDLESS_SQL}", stop_on_error=False), []
        while not any("running" in text for text in texts):
            texts += kernel.get_iopub_msg(timeout=60)["content"].get("data", {}).values()
        kernel.parent.interrupt_kernel()
        reply = kernel.get_shell_msg(timeout=60)
        assert (reply["parent_header"]["msg_id"], reply["content"]["ename"]) == (waiting, "KeyboardInterrupt")
        (failure,) = shown("%mql FROM nowhere", "error")
        assert failure[0].startswith("error: ") and failure[-1].startswith("hint: ")


@pytest.mark.parametrize(
    ("line", "message"),
    [("a b c", "the first line is not understood"), ("Sales", "Sales is not a connection from mql.connect")],
)
def test_a_wrong_first_line_is_refused(shell, line, message):
    assert shell.run_cell(f"%%mql {line}\nSELECT 1").error_in_exec.message == message


def test_a_picture_shows_itself_and_a_status_shows_no_table(shell, db):
    result = db.execute("PLOT SELECT 1 AS n")
    assert result.picture() is result.plot
    shown = shell.display_formatter.format(result.plot)[0]
    assert (shown["text/plain"], shown["image/svg+xml"][:4]) == (f"<mql.Picture: {result.plot.title}>", "<svg")
    assert list(shell.display_formatter.format(db.execute("CREATE TABLE t (a INT)"))[0]) == ["text/plain"]


def test_the_example_notebook(shell, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    cells = json.loads((EXAMPLES / "tour.ipynb").read_text("utf-8"))["cells"]
    values = [value(shell, "".join(cell["source"])) for cell in cells if cell["cell_type"] == "code"]
    shown = [sorted(shell.display_formatter.format(one)[0])[0] for one in values[1:]]
    assert shown == ["text/html", "image/svg+xml", "text/html", "text/html", "image/svg+xml"]
    assert len(shell.user_ns["clusters"]) == 3
