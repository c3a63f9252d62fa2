import json

import lark
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.errors import SourceText
from mql.statements.registry import spec_of
from mql.syntax import grammar
from mql.syntax.parser import parse
from mql.syntax.tokens import is_complete

WORDS = [
    *sorted(grammar.spellings().values()),
    *[
        "SUPPORT",
        "CONFIDENCE",
        "COUNT",
        "SELECT",
        "AS",
        "JOIN",
        "AND",
        "IN",
        "DESC",
        "RECURSIVE",
        "Purchases",
        "transid",
        "item",
        "items",
        "lhs",
        "count",
    ],
    *[
        "(",
        ")",
        "()",
        "[",
        "]",
        "[]",
        "[1]",
        ",",
        ".",
        ";",
        "*",
        "%",
        "-",
        "1",
        "0.5",
        "'pen'",
        "'a.csv'",
        "$p",
        "'",
        '"',
        "/*",
        "--",
    ],
]


def test_the_grammar_has_no_conflict():
    class NoLexer(lark.lexer.Lexer):
        """A strict check of Lark's own lexer would need another package."""

        def __init__(self, _):
            pass

        def lex(self, _):
            return iter(())

    lark.Lark(grammar.grammar_text(), parser="lalr", lexer=NoLexer, start=["statement", "query"], strict=True)


def test_every_statement_of_the_grammar_has_an_owner():
    rules = [rule for rule in grammar._parser().rules if rule.origin.name in ("statement", "query")]
    for name in {symbol.name for rule in rules for symbol in rule.expansion} - {"query"}:
        assert spec_of(name).rule == name


@pytest.mark.parametrize(
    ("text", "complete"),
    [("SELECT 1; -- done", True), ("", True), ("SELECT 1", False), ("SELECT ';", False), ("SELECT 1 -- ;", False)],
)
def test_a_statement_is_complete_at_its_semicolon(text, complete):
    assert is_complete(text) == complete


@pytest.mark.parametrize("text", ["LOAD json", "SET threads = 1", "SHOW TABLES", "CREATE TABLE mine (rules INT)"])
def test_sql_that_opens_like_mql_is_left_alone(text):
    (statement,) = parse(SourceText(text))
    assert list(statement.holes) == []


@given(
    st.sampled_from(
        ["", "MINE RULES FROM Purchases GROUP BY transid", "MINE ITEMSETS", "WITH t AS (SELECT 1)", "FROM"]
    ),
    st.lists(st.lists(st.sampled_from(WORDS), max_size=7).map(" ".join), min_size=20, max_size=20),
)
def test_any_words_give_a_result_or_an_error_with_a_place(shop, folder, opening, endings):
    for ending in endings:
        try:
            shop.execute(f"{opening} {ending}", {"p": 1})
        except mql.Error as error:
            assert error.line and error.column and error.hint


@pytest.mark.parametrize(
    ("entries", "names"),
    [
        ("1 AS a, @, @  +  1, @::TEXT", ["a", "@", "@ + 1", "@::TEXT"]),
        ('@ AS a, @ b, c: @, @ "d"', ["a", "b", "c", "d"]),
        ("* REPLACE (@ AS i), COLUMNS('i') + @ FROM range(1) t(i)", ["i", "i"]),
        ("DISTINCT @ IS NULL, @ AS end", ["@ IS NULL", "end"]),
        ("DISTINCT ON (@) 1, @ ORDER BY 1", ["1", "@"]),
        ("* FROM (WITH w AS (SELECT @) FROM w)", ["@"]),
        ("1 IS DISTINCT FROM @", ["1 IS DISTINCT FROM @"]),
    ],
)
def test_a_column_that_holds_mining_is_named_as_it_was_written(shop, entries, names):
    subquery = "(SELECT max(count) FROM (MINE ITEMSETS FROM Purchases GROUP BY transid WITH SUPPORT 1))"
    columns = shop.execute(f"SELECT {entries.replace('@', subquery)}").columns
    assert [name.replace(subquery, "@") for name in columns] == names


@pytest.mark.parametrize("damage", [None, b"", b'{"data": {"par', b"{}", b"\xff"])
def test_the_kept_parse_table_parses_as_a_new_one(tmp_path, monkeypatch, damage):
    kept = tmp_path / "cache/table.json"
    monkeypatch.setattr(grammar, "_table_file", lambda _: kept)
    built = grammar._parser.__wrapped__()
    if damage is not None:
        kept.write_bytes(damage)
    again = grammar._parser.__wrapped__()
    assert (again.source_path == built.source_path) == (damage is not None)
    assert (again.rules, json.loads(kept.read_text()).keys()) == (built.rules, {"data", "memo"})
    assert again.parse_interactive("", "query").accepts() == grammar.expected("query", ())


def test_a_parse_table_that_cannot_be_kept_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(grammar, "_table_file", lambda _: tmp_path / "file/table.json")
    assert grammar._parser.__wrapped__().rules == grammar._parser().rules
