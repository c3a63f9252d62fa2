"""Name the line at which a delimited file goes wrong. This reads row by row, so it runs only after a failure."""

import re
from itertools import islice

from mql.data.files.delimiters import delimiter_name
from mql.data.files.layout import Layout
from mql.data.files.records import BLANKS, SPACES, records
from mql.data.files.text import MAX_LINE, TextFile
from mql.errors import Error
from mql.wording import counted, shortened

_MOST_ROWS_OF_PREAMBLE = 30


def first_fault(text: TextFile, layout: Layout) -> Error | None:
    delimiter = re.escape(layout.delimiter)
    field = f'(?: *"(?:[^"]|"")*+" *|(?! *")[^{delimiter}\\n]*+)'
    whole = re.compile(f"{field}(?:{delimiter}{field})*+\n")
    open_ended = re.compile(f'(?:{field}{delimiter})* *"(?:[^"]|"")*+')
    rest_of_quote = re.compile('(?:[^"]|"")*+')

    pending: list[str] = []
    start = size = 0
    for number, line in enumerate(islice(text.lines(), layout.skipped_lines, None), layout.skipped_lines + 1):
        start, size = (start, size + len(line)) if pending else (number, len(line))
        pending.append(line)
        if size > MAX_LINE:
            break
        if len(pending) > 1 and rest_of_quote.fullmatch(line):
            continue
        record = "".join(pending)
        if layout.delimiter != SPACES and '"' in record and not whole.fullmatch(record):
            if open_ended.fullmatch(record):
                continue
            break
        for row in records(pending, layout.delimiter):
            if any(row.fields[len(layout.names) :]):
                return Error(
                    f"line {start} of {text.name} has {counted(len(row.fields), 'field')}, "
                    f"and the table has {len(layout.names)}: {shortened(record.strip())}",
                    _hint(layout, start, len(row.fields)),
                )
        pending = []
    if pending:
        return unclosed_quote(text, start, pending[0])
    return None


def _hint(layout: Layout, number: int, width: int) -> str:
    marks, names = delimiter_name(layout.delimiter), len(layout.names)
    above = [row for row in layout.sample if row.end < number]
    below = layout.sample[len(above) :]
    is_wider_from_here = bool(below) and all(len(row.fields) == width for row in below[:20])
    skip = f"if the table begins at this line, give SKIP {number - 1}"
    if names == 1 and layout.delimiter == ",":
        return f"if the file has one column, give DELIMITER '\\t'; {skip}; for a basket a line, use LOAD BASKETS"
    if is_wider_from_here and not above and layout.header and width == names + 1:
        return (
            "every row has one field more than the header, as when R writes row names: "
            f"give HEADER true and COLUMNS with {width} names, or quote values that hold {marks}"
        )
    if is_wider_from_here and len(below) > 1 and len(above) < _MOST_ROWS_OF_PREAMBLE:
        return f"{skip}; otherwise quote values that hold {marks}, or for a basket a line, use LOAD BASKETS"
    return f"quote values that hold {marks}, or give DELIMITER or SKIP; for a basket a line, use LOAD BASKETS"


def unclosed_quote(text: TextFile, number: int, line: str, advice: str = "close it") -> Error:
    return Error(
        f"line {number} of {text.name} has a quote that is not closed at the end of its field: "
        f"{shortened(line.strip(BLANKS + chr(10)))}",
        f'{advice}, and write a quote inside a quoted value as ""',
    )
