"""The pages of .help and .demo, made from the statements' specs."""

import re
import shutil
import sys
import textwrap
from collections.abc import Sequence

from mql import demo
from mql.binder.spec import StatementSpec
from mql.data.types import Column
from mql.errors import Error
from mql.shell.session import Session
from mql.shell.styles import BOLD, styled
from mql.statements import registry
from mql.wording import did_you_mean, listing

_FIRST_STEPS = ("MINE RULES", "MINE SEQUENCES", "MINE TREE", "MINE CLUSTERS")
_KEYS = "Tab completes, Ctrl-R searches history, Ctrl-X Ctrl-E opens $EDITOR, and _ names the last result."
_WIDEST_TERM = 24


def show_overview(commands: Sequence[tuple[str, str, str]]) -> None:
    _heading("Statements, besides all of DuckDB's SQL")
    _definitions([(spec.title, spec.summary) for spec in registry.specs()])
    _heading("\nCommands")
    _definitions([(usage, f"{summary} ({aliases})" if aliases else summary) for usage, aliases, summary in commands])
    _paragraph(f"\n{_KEYS} For more, try .help mine rules.")


def show_statement(topic: str) -> None:
    words = set(topic.upper().split())
    by_title = [spec for spec in registry.specs() if words <= set(spec.title.split())]
    by_syntax = [spec for spec in registry.specs() if words <= set(re.findall(r"\w+", _keywords(spec)))]
    if not (found := by_title or by_syntax):
        otherwise = ".help lists MQL's statements; all others are DuckDB's SQL"
        raise Error(
            f"there is no help on {topic}", did_you_mean(topic, [spec.title for spec in registry.specs()], otherwise)
        )
    found = [spec for spec in found if words == set(spec.title.split())] or found
    if len({spec.rule for spec in found}) > 1:
        _definitions([(spec.title, spec.summary) for spec in found])
        return
    _page(found[0])
    if others := [spec.title for spec in registry.specs() if spec.rule == found[0].rule and spec is not found[0]]:
        _paragraph(f"\nSee also {listing(others)}.")


def show_demo(session: Session, _: str) -> None:
    demo.load_demo(session.interpreter)
    if not session.at_prompt:
        return
    names = {table.path[-1]: table.name for table in session.interpreter.tables() if table.database == demo.DATABASE}
    _heading("These tables are now in memory")
    _definitions([(names[name], about) for name, about in demo.TABLES.items()])
    if hidden := [name for name in demo.TABLES if names[name] != name]:
        _paragraph(f"You have your own {listing(hidden)}, which the short name still means.")
    _heading("\nTry one of these, or .help")
    for spec in (spec for spec in registry.specs() if spec.title in _FIRST_STEPS):
        print("  " + re.sub(r"(?<=FROM )\w+", lambda name: names.get(name[0], name[0]), spec.example))


def _keywords(spec: StatementSpec) -> str:
    return " ".join([*spec.syntax, *spec.methods])


def _page(spec: StatementSpec) -> None:
    _heading(f"{spec.title}: {spec.summary}\n")
    # A clause is split over two lines only if it does not fit on one.
    clauses = " ".join(line.replace(" ", "\0") if len(line) + 4 <= _columns() else line for line in spec.syntax)
    print(_filled(clauses, "  ", "    ").replace("\0", " "))
    if spec.remark:
        print()
        _paragraph(spec.remark, "  ")
    if spec.methods:
        _heading("\nMethods")
        _paragraph(", ".join(name + (" source" if name == "HIERARCHY" else "") for name in spec.methods), "  ")
    if options := spec.options:
        _heading("\nOptions")
        _definitions([(f"{option.name} {option.form.synopsis}", option.description) for option in options])
    if spec.columns:
        _heading("\nColumns")
        _paragraph(_names(spec.columns), "  ")
    if spec.optional_columns:
        _paragraph(f"When HAVING or ORDER BY names them, also {_names(spec.optional_columns)}", "  ")
    if spec.method_columns:
        _heading("\nColumns")
        _definitions([(method, _names(columns)) for method, columns in spec.method_columns.items()])
    _heading("\nExample, after .demo")
    print(textwrap.indent(demo.example(spec), "  "))


def _names(columns: Sequence[Column]) -> str:
    return ", ".join(column.name for column in columns)


def _heading(text: str) -> None:
    print("\n".join(line and styled(_filled(line), BOLD, sys.stdout) for line in text.split("\n")))


def _paragraph(text: str, indent: str = "") -> None:
    print("\n".join(_filled(line, indent, indent) for line in text.split("\n")))


def _definitions(pairs: Sequence[tuple[str, str]]) -> None:
    fitting = [len(term) for term, _ in pairs if len(term) <= min(_WIDEST_TERM, _columns() // 3)]
    indent = " " * (max(fitting, default=0) + 4)
    for term, meaning in pairs:
        if len(term) + 4 > len(indent):
            print(_filled(term, "  ", "  "))
            term = ""
        print(_filled(meaning, f"  {term}".ljust(len(indent)), indent))


def _filled(text: str, first: str = "", others: str = "") -> str:
    return textwrap.fill(text, _columns(), initial_indent=first, subsequent_indent=others, break_on_hyphens=False)


def _columns() -> int:
    return max(min(shutil.get_terminal_size().columns, 100) - 1, 10)
