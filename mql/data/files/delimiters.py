"""Work out what separates the fields of a file."""

import re
from collections.abc import Sequence

from mql.data.files.reading import ReadOptions
from mql.data.files.records import SPACES, WORD, Record, above_footnotes, commonest, records
from mql.data.files.spellings import is_missing, looks_like_value

# Between equals the earlier wins: a comma is the likeliest of these to be part of a value.
_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.I)


def declared_delimiter(head: Sequence[str], options: ReadOptions) -> tuple[str | None, int]:
    """The delimiter that the options or a `sep=` line give, and the number of lines to skip."""
    skip = options.skip or 0
    sep = _SEP_LINE.fullmatch(head[skip]) if skip < len(head) else None
    return options.delimiter or (sep[1] if sep else None), skip + bool(sep)


def delimiter_name(delimiter: str) -> str:
    return (_DELIMITERS | {" ": "spaces", SPACES: SPACES}).get(delimiter, repr(delimiter))


def likeliest_delimiter(lines: Sequence[str], spaces_may_delimit: bool) -> str:
    lines = lines[:200]

    def score(delimiter: str) -> tuple[float, bool]:
        rows = above_footnotes([record for record in records(lines, delimiter) if record.filled])
        widths = [len(row.fields) for row in rows]
        split = [width for width in widths if width > 1]
        # Titles and footnotes aside, a delimiter splits most rows, or at least the first.
        if not split or (widths[0] == 1 and len(split) < 2 and len(rows) > 2):
            return 0, False
        if widths[0] == 1 and 2 * len(split) < len(widths[widths.index(split[0]) :]):
            return 0, False
        stray_quotes = any('"' in field for row in rows for field in row.fields)
        return (len(split) + split.count(commonest(split))) / len(rows), not stray_quotes

    if spaces_may_delimit and _is_aligned(lines):
        return SPACES
    scores = {delimiter: score(delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=lambda delimiter: scores[delimiter])
    if scores[best][0]:
        return best
    widths = [len(record.filled) for record in records(lines, " ") if record.filled]
    has_quotes = any('"' in line for line in lines)
    # R's write.table quotes the header, and gives the row names none.
    has_row_names = len(widths) > 1 and lines[0].startswith('"') and set(widths[1:]) == {widths[0] + 1}
    if spaces_may_delimit and (has_row_names or (len(set(widths)) == 1 and widths[0] > 1)):
        return " " if has_quotes else SPACES
    return ","


def _is_aligned(lines: Sequence[str]) -> bool:
    """Columns set out with spaces, and last a name in quotes, before which there may be a tab."""
    rows = [words for line in lines if (words := WORD.findall(line))]
    body = rows[1:] or rows
    return (
        len({len(words) for words in rows}) == 1
        and any(words[-1].startswith('"') for words in body)
        and not any(re.search('[,;|]$|^[^"].*[";|]', word) for words in body for word in words[:-1])
        and any(re.search(r"\S {2,}\S", re.sub('"[^"]*"', "q", line)) for line in lines)
    )


def is_one_column(rows: Sequence[Record]) -> bool:
    return len(rows[0].fields) == 1 and not any("," in field for row in rows for field in row.fields)


def may_be_phrases(lines: Sequence[str], rows: Sequence[Record]) -> bool:
    has_words = not all(looks_like_value(field) or is_missing(field) for field in rows[0].fields)
    return has_words and not any("  " in line.strip() for line in lines)
