"""The first rows of a result as an HTML table, for notebooks and reports."""

from html import escape

from mql.data.rows import Rows
from mql.wording import cell_text, counted, printable

_LONGEST_CELL = 2_000
# Jupyter would set what lies between two dollar signs as a formula.
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"


def html_text(text: str) -> str:
    """Only line ends keep their meaning."""
    return "\n".join(escape(printable(line.rstrip("\r").expandtabs(4))) for line in text.split("\n"))


def html_table(rows: Rows, most: int) -> str:
    def line(tag: str, values: tuple[object, ...]) -> str:
        cells = []
        for value, (_, kind) in zip(values, rows.columns, strict=True):
            text = cell_text(value, rounded=True)
            text = text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "…"
            look = "text-align:right" if kind.is_number else "text-align:left;white-space:pre-wrap"
            dimmed = ";opacity:0.5" if value is None else ""
            cells.append(f'<{tag} style="{look}{dimmed}">{html_text(text)}</{tag}>')
        return f"<tr>{''.join(cells)}</tr>\n"

    head = line("th", tuple(name for name, _ in rows.columns))
    body = "".join(line("td", row) for row in rows.slice(0, most).tuples(for_display=True))
    summary = (f"the first {most:,} of " if len(rows) > most else "") + counted(len(rows), "row")
    table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    return f'<div class="mql-table {_NO_FORMULAS}">{table}<p>{summary}</p></div>'
