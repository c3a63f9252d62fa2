"""Secrets are masked wherever statements are shown or kept, and the sandbox keeps the machine to itself."""

import re

import pytest

import mql
from mql.shell.repl import open_history
from mql.wording import without_passwords

SECRETS = [
    "CREATE SECRET s (TYPE http, BEARER_TOKEN 'hunter2')",
    "create or replace temporary secret (\n  type http,\n  bearer_token\n  'hunter2;\nhunter2'\n)",
    "CREATE /* mine */ SECRET s (TYPE http, BEARER_TOKEN hunter2, HTTP_PROXY_PASSWORD $$hun'ter2$$)",
    "CREATE SECRET s (TYPE http, BEARER_TOKEN E'hun\\'ter2', HTTP_PROXY_PASSWORD \"hunter2\")",
    "CREATE SECRET s (TYPE http, EXTRA_HTTP_HEADERS MAP {'Authorization': 'Bearer hunter2'})",
    "CREATE SECRET s (TYPE http, EXTRA_HTTP_HEADERS 'hunter2')",
    "CREATE SECRET s (TYPE http, BEARER_TOKEN 'a' 'hunter2')",
    "CREATE SECRET s (TYPE http BEARER_TOKEN 'hunter2')",
    "CREATE SECRET s TYPE http, BEARER_TOKEN 'hunter2'",
    "CREATE SECRET s (TYPE http, BEARER_TOKEN = 'hunter2')",
    "CREATE SECRET s (TYPE http, BEARER_TOKEN 'hunter2",
    "EXPLAIN CREATE SECRET s (TYPE http, BEARER_TOKEN 'hun' || 'ter2', NOPE 1)",
    "ATTACH 'nowhere/a.duckdb' AS a (ENCRYPTION_KEY 'hunter2')",
    "ATTACH IF NOT EXISTS 'nowhere/user=me passwd=hunter2' AS a",
    "ATTACH DATABASE 'nowhere/user=me password = ''hun ter2'' port=1' AS a",
    "ATTACH 'nowhere/a?motherduck_token=hunter2' AS a",
    "ATTACH 'nowhere/Uid=me;Pwd={hun ter2};' AS a",
    "SET http_proxy_password = 'hunter2'",
    "PRAGMA add_parquet_key('k', 'hunter2')",
]


def leaks(text):
    return re.findall("hun|ter2", text)


@pytest.mark.parametrize("statement", SECRETS)
def test_a_secret_is_in_no_error_report_or_history(shell, folder, monkeypatch, statement):
    for text in (f"{statement}; FROM nowhere", f"{statement} oops oops"):
        code, *shown = shell("-c", text, "--report", "r.html")
        page = (folder / "r.html").read_text()
        assert code == 1 and not leaks("".join([*shown, *re.findall("(?s)<pre.*?</pre>", page)]))
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    open_history().store_string(statement)
    assert not leaks(kept := (folder / "mql/history").read_text()) and "***" in kept


def test_only_the_secrets_are_masked(db):
    text = "CREATE SECRET s (TYPE s3, KEY_ID 'a', SECRET 'b', REGION 'eu'); ATTACH 'a.db' (READ_ONLY); SELECT f(1, 'x')"
    assert without_passwords(text) == text.replace("'a'", "'***'").replace("'b'", "'***'")
    for plain in ("SELECT attach, 'x' FROM t WHERE token='y' AND f(a, 'b')", "UPDATE t SET kind = 'secret'"):
        assert without_passwords(plain) == plain
    with pytest.raises(mql.Error) as caught:
        db.execute("CREATE SECRET (TYPE http, BEARER_TOKEN 'a'\n'hunter2', x y z)")
    assert not leaks(repr(caught.value) + caught.value.message + str(caught.value))


def test_a_stored_statement_a_note_and_the_workbenchs_script(db, web):
    address = "'https://me:hunter2@example.invalid'"
    db.execute(f"CREATE MODEL m AS MINE RULES FROM (SELECT [1, 2] AS items) WHERE {address} != '' WITH SUPPORT 1")
    ((*_, statement),) = db.execute("SHOW MODELS").fetchall()
    assert "me:***@" in statement
    hierarchy = "USING HIERARCHY (VALUES ('a', 'b'))"
    (note,) = db.execute(f"MINE ITEMSETS FROM (SELECT [{address}] AS items) {hierarchy} WITH SUPPORT 1").notes
    assert "me:***@" in note
    web.run(f"SELECT {address}")
    assert "me:***@" in web.get("script").text


@pytest.mark.parametrize("path", [None, "box.duckdb"])
def test_the_sandboxs_settings_show_neither_the_proxy_nor_the_home_folder(folder, monkeypatch, path):
    monkeypatch.setenv("HTTP_PROXY", "http://me:hunter2@127.0.0.1:1")
    monkeypatch.setenv("HOME", "/home/hunter2")
    with mql.connect(path, sandbox=True) as db, mql.connect(path, sandbox=True):
        assert not leaks(
            str(db.execute("SELECT value FROM duckdb_settings() WHERE name != 'allowed_paths'").fetchall())
        )


@pytest.mark.parametrize(
    "statement",
    [
        "FROM duckdb_extensions()",
        "FROM duckdb_secrets()",
        "CREATE SECRET (TYPE http, BEARER_TOKEN 'a')",
        "CREATE PERSISTENT SECRET s (TYPE http, BEARER_TOKEN 'a')",
        "CALL enable_logging(storage = 'stdout')",
        "CALL enable_profiling()",
        "PRAGMA enable_profiling",
        "PRAGMA disable_optimizer",
        "PRAGMA disable_checkpoint_on_shutdown",
        "UPDATE EXTENSIONS",
        "FORCE CHECKPOINT",
        "DETACH box",
        "EXPLAIN ANALYSE COPY (SELECT 1) TO ('box' || '.duckdb') (FORMAT csv)",
        "WITH x AS (COPY (SELECT 1) TO ('box' || '.duckdb') (FORMAT csv)) SELECT 1",
    ],
)
def test_the_sandbox_refuses_what_reaches_beyond_tables(folder, statement):
    with mql.connect("box.duckdb", sandbox=True) as db, pytest.raises(mql.Error, match="sandbox"):
        db.execute(statement)
    assert [path.name for path in folder.iterdir()] == ["box.duckdb"]


def test_a_read_only_sandbox_cannot_read_the_bytes_of_its_file(folder):
    with mql.connect("box.duckdb") as db:
        db.execute("CREATE TABLE t AS FROM range(300_000)")
    with (
        mql.connect("box.duckdb", sandbox=True, read_only=True) as db,
        mql.connect("box.duckdb", sandbox=True, read_only=True) as second,
    ):
        assert second.execute("SELECT count(DISTINCT range) FROM t").fetchall() == [(300_000,)]
        with pytest.raises(mql.Error, match="sandbox"):
            db.execute("FROM read_blob('box' || '.duckdb')")
