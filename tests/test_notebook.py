import pandas as pd
import polars as pl
import pytest
from IPython.core.interactiveshell import InteractiveShell

import mql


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
