"""Name the line at which a delimited file goes wrong. This reads row by row, so it runs only after a failure."""

import re
from itertools import islice

from mql.data.files.layout import BLANKS, SPACES, Layout, delimiter_name, records
from mql.data.files.text import MAX_LINE, TextFile
from mql.errors import Error
from mql.wording import counted, shortened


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
                    f"quote values that hold {delimiter_name(layout.delimiter)}, or give DELIMITER or SKIP; "
                    "for a basket a line, use LOAD BASKETS",
                )
        pending = []
    if pending:
        return unclosed_quote(text, start, pending[0])
    return None


def unclosed_quote(text: TextFile, number: int, line: str) -> Error:
    return Error(
        f"line {number} of {text.name} has a quote that is not closed at the end of its field: "
        f"{shortened(line.strip(BLANKS + chr(10)))}",
        'close it, and write a quote inside a quoted value as ""',
    )
