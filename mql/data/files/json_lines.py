"""Show that the types of a JSON file's first lines are those of all, without inferring them from all.

DuckDB infers on one thread, and takes longer over it than over reading. One pattern for a line is much quicker.
"""

import json
import os
import re
from pathlib import Path

from mql.data.database import Database
from mql.data.files.clean_copy import read_lines
from mql.data.files.gate import without_pattern
from mql.data.files.spellings import iso_dates
from mql.data.files.text import MAX_LINE
from mql.data.query import literal, matches
from mql.data.types import BIGINT, Column, SqlType
from mql.errors import Error

# In a shorter file, inferring from all lines costs less than the two queries here.
FEWEST_BYTES = 1 << 21
SAMPLE_ROWS = 2048
# A longer pattern is too large to match quickly.
_MOST_COLUMNS = 100

_WHOLE, _HEX = "-?(?:0|[1-9][0-9]{0,17})", "[0-9a-fA-F]"
_CODE = rf"[0-9a-cefA-CEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
# No further value that matches can change the type.
_PATTERNS = {
    "BOOLEAN": "true|false",
    "BIGINT": _WHOLE,
    "DOUBLE": rf"{_WHOLE}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{{1,2}})?",
    "VARCHAR": rf'''"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:{_CODE}))*"''',
}
_DATE = next(iso_dates()).sure
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"


def uniform_columns(database: Database, path: str) -> list[Column] | None:
    """The columns, if each line is an object with the same names in the same order, whose values keep their types."""
    if path.lower().endswith((".gz", ".zst")) or not os.path.isfile(path) or os.path.getsize(path) < FEWEST_BYTES:
        return None
    try:
        with open(path, "rb") as file:
            first = json.loads(file.readline(MAX_LINE))
        if not isinstance(first, dict) or len(first) > _MOST_COLUMNS:
            return None
        sample = f"{literal(without_pattern(path))}, sample_size = {SAMPLE_ROWS}, hive_partitioning = false"
        columns = [Column(name, _narrowed(kind)) for name, kind in database.describe(f"FROM read_json({sample})")]
        patterns = [_pattern(kind, first.get(name)) for name, kind in columns]
        if list(first) != [name for name, _ in columns] or not all(patterns):
            return None
        members = (f"{_spellings(name)} ?: ?(?:{pattern}|null)" for name, pattern in zip(first, patterns, strict=True))
        is_uniform = matches("line", rf"\{{ ?{', ?'.join(members)} ?\}}")
        return (
            None
            if database.probe(f"SELECT 1 FROM {read_lines(Path(path))} WHERE NOT {is_uniform} LIMIT 1")
            else columns
        )
    except (Error, OSError, ValueError, RecursionError):  # The full inference reports it.
        return None


def _narrowed(kind: SqlType) -> SqlType:
    """DuckDB infers HUGEINT from numbers of both signs, but all that match the pattern fit a BIGINT."""
    if kind.is_list:
        return _narrowed(kind.element).list_of()
    return BIGINT if kind.id == "hugeint" else kind


def _spellings(name: str) -> str:
    return f"(?:{'|'.join({re.escape(json.dumps(name, ensure_ascii=escapes)) for escapes in (True, False)})})"


def _pattern(kind: SqlType, example: object) -> str | None:
    if kind.is_list:
        element = _pattern(kind.element, None)
        return element and rf"\[(?:(?:{element}|null)(?:, ?(?:{element}|null))*)?\]"
    if kind.sql == "DATE":
        return f'"{_DATE}"'
    # DuckDB wants all timestamps in one format.
    if kind.sql == "TIMESTAMP" and (
        form := re.fullmatch(rf"{_DATE}([ T]){_CLOCK}(?:\.([0-9]{{1,6}}))?(Z?)", str(example))
    ):
        fraction = rf"\.[0-9]{{{len(form[2])}}}" if form[2] else ""
        return f'"{_DATE}{form[1]}{_CLOCK}{fraction}{form[3]}"'
    return _PATTERNS.get(kind.sql)
