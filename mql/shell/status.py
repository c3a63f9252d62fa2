"""The words of the status line."""

import os

from mql.shell.cursor import Cursor
from mql.shell.session import Session


def state(session: Session) -> str:
    interpreter = session.interpreter
    parts = [
        interpreter.path.name if interpreter.path else "in memory",
        "read-only" * interpreter.read_only,
        {"open": "in a transaction", "failed": "the transaction failed: ROLLBACK"}.get(interpreter.transaction() or ""),
        session.format * (session.format != "table"),
        session.output and f"to {os.path.basename(session.output)}",
    ]
    return " | ".join(filter(None, parts))


def hint(text: str, position: int) -> str:
    """What would help at the cursor."""
    if not text.strip():
        return "Tab completes, Ctrl-R searches, Ctrl-D leaves"
    cursor = Cursor.at(text, position)
    if cursor is None or not cursor.specs:
        return "a semicolon ends the statement" if "\n" in text else ""
    recent = [cursor.typed.upper(), cursor.key(), cursor.key(2)]
    if option := next(filter(None, map(cursor.options.get, recent)), None):
        return f"{option.name} {option.form.synopsis}".strip() + f": {option.description}"
    spec, written = cursor.specs[0], [*cursor.reading.words, cursor.typed.upper()]
    needed = [f"{slot.words} {slot.takes}" for slot in spec.clauses if slot.needed and slot.words not in written]
    return f"{spec.title} needs {', '.join(needed)}" if needed else f"{spec.title}: {spec.summary}"
