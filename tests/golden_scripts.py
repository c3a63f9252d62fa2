"""Run statements and write down what a user would see."""

from mql import Error
from mql.errors import Source
from mql.shell.table import table_lines

_VARYING_COLUMNS = {"seconds"}


def transcript(db, text, notes=True):
    lines = []
    try:
        for result in db.results(Source(text)):
            lines += [f"note: {note}" for note in result.notes if notes]
            if result.plot and not result.is_status:
                lines += filter(None, result.plot.text(80).splitlines())
            elif not result.is_status:
                lines += table_lines(_steady(db, result), most_rows=40, screen=121)
    except Error as error:
        lines.append(f"error: {error}")
    return "\n".join(lines)


def _steady(db, result):
    varying = _VARYING_COLUMNS & set(result.columns)
    if not varying:
        return result
    db.register("timed", result)
    return db.execute(f"SELECT * EXCLUDE ({', '.join(varying)}) FROM timed")
