"""A file's data lines copied as plain UTF-8, and SQL that reads the copy with a fixed dialect.

DuckDB's own sniffer is never asked, as it drops and changes rows without a word.
"""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from mql.data.files.gate import without_pattern
from mql.data.files.records import BLANKS
from mql.data.files.text import MAX_LINE, TextFile
from mql.data.query import literal
from mql.data.scratch import Scratch

SAMPLE_LINES = 1000

_BLANK_ROWS = b"\n \t,;|"

# Told the last lines, says how many of them to keep.
Trim = Callable[[Sequence[str]], int]


def copy_lines(scratch: Scratch, text: TextFile, skip: int) -> str:
    """SQL for a table of the file's lines after the first few, in column `line`."""
    return read_lines(write_copy(scratch, after_lines(text, skip), len))


def after_lines(text: TextFile, skip: int) -> Iterator[bytes]:
    for chunk in text.utf8_chunks():
        if skip:
            *skipped, chunk = chunk.split(b"\n", skip)
            skip -= len(skipped)
        # Each of several joined files may begin with a byte-order mark.
        yield chunk if chunk.isascii() else chunk.removeprefix(BOM_UTF8).replace(b"\n" + BOM_UTF8, b"\n")


def write_copy(scratch: Scratch, chunks: Iterator[bytes], trim: Trim, keeps_blanks: bool = False) -> Path:
    """Blank rows at the end are set apart, so that `trim` sees what comes before them."""
    path = scratch.file()
    with path.open("wb") as out:
        before = last = b""
        for chunk in chunks:
            if chunk[:4096].strip(_BLANK_ROWS) or chunk.strip(_BLANK_ROWS):
                out.write(before)
                before, last = last, b""
            last += chunk
        rest = before + last
        end = rest.find(b"\n", len(rest.rstrip(_BLANK_ROWS)))
        lines = rest[: max(end, 0)].rsplit(b"\n", SAMPLE_LINES)
        if len(lines) > SAMPLE_LINES:
            out.write(lines.pop(0) + b"\n")
        kept = trim([line.decode(errors="replace") + "\n" for line in lines])
        out.writelines(line + b"\n" for line in lines[:kept])
        if keeps_blanks:
            out.write(b"\n" * rest.count(b"\n", end + 1))
    return path


def read_lines(path: Path) -> str:
    return read_csv(path, {"line": "VARCHAR"}, "delim = '', quote = '', escape = ''")


def read_csv(path: Path, types: Mapping[str, str], dialect: str) -> str:
    columns = ", ".join(f"{name}: '{kind}'" for name, kind in types.items())
    return (
        f"read_csv({literal(without_pattern(str(path)))}, columns = {{{columns}}}, {dialect}, auto_detect = false, "
        f"header = false, comment = '', new_line = '\\n', compression = 'none', hive_partitioning = false, "
        f"max_line_size = {4 * MAX_LINE}, buffer_size = {8 * MAX_LINE})"
    )


def trimmed(text: str, look_first: bool = True) -> str:
    """SQL for the text without the blanks around it, and NULL if nothing is left. Looking costs less than trimming."""
    padded = " OR ".join(f"{end}({text}, '{blank}')" for blank in BLANKS for end in ("prefix", "suffix"))
    bare = f"nullif(trim({text}, '{BLANKS}'), '')"
    return f"CASE WHEN {padded} THEN {bare} ELSE {text} END" if look_first else bare
