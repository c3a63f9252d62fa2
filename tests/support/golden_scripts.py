"""Run statements and write down what a user would see."""

from numbers import Number

from mql import Error
from mql.errors import SourceText
from mql.shell.table import TERMINAL_ROWS, Shown, fitted
from mql.wording import cell_text, counted

_VARYING_COLUMNS = {"seconds"}


def transcript(db, text, notes=True):
    lines = []
    try:
        for result in db.results(SourceText(text)):
            lines += [f"note: {note}" for note in result.notes if notes]
            if result.plot and not result.is_status:
                lines += filter(None, result.plot.text(80).splitlines())
            elif not result.is_status:
                lines += _table(_steady(db, result))
    except Error as error:
        lines.append(f"error: {error}")
    return "\n".join(lines)


def _table(result):
    """Values as a pipe gets them, but rounded, since last digits vary by machine, and fitted to a page."""
    rows, columns = list(result.for_display(TERMINAL_ROWS)), []
    for at, name in enumerate(result.columns):
        values = [row[at] for row in rows]
        is_number = all(isinstance(value, Number | None) and not isinstance(value, bool) for value in values)
        columns.append(Shown(name, [cell_text(value, rounded=True) for value in values], is_number))
    part = f"the first {len(rows)} of " * (len(rows) < len(result))
    table = fitted(columns, part + counted(len(result), "row"), 121, "-")
    return [*table.heading, table.rule, *table.rows, *table.footer]


def _steady(db, result):
    varying = _VARYING_COLUMNS & set(result.columns)
    if not varying:
        return result
    db.register("timed", result)
    return db.execute(f"SELECT * EXCLUDE ({', '.join(varying)}) FROM timed")
