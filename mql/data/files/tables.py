"""The one reader behind LOAD, a path in a table's place, and --table."""

from mql.data.files.basket_lines import read_baskets
from mql.data.files.delimited import read_delimited
from mql.data.files.gate import existing_file, is_duckdb_format, without_pattern
from mql.data.files.reading import ReadOptions, Report
from mql.data.files.series_lines import read_series
from mql.data.files.text import TextFile
from mql.data.query import literal
from mql.data.scratch import Scratch
from mql.errors import Error


def table_query(scratch: Scratch, path: str, options: ReadOptions, report: Report) -> str:
    """SQL for the rows of the table at an admitted path. It holds as long as the scratch space does."""
    if is_duckdb_format(path):
        if options != ReadOptions():
            raise Error("Parquet and JSON files describe themselves, and take no options", "leave out WITH")
        return f"FROM {literal(without_pattern(path))}"
    return read_delimited(scratch, _text(path, options, report), options, report)


def baskets_query(scratch: Scratch, path: str, options: ReadOptions, report: Report) -> str:
    return read_baskets(scratch, _text(path, options, report), options, report)


def series_query(scratch: Scratch, path: str, options: ReadOptions, report: Report) -> str:
    return read_series(scratch, _text(path, options, report), options, report)


def _text(path: str, options: ReadOptions, report: Report) -> TextFile:
    text = TextFile(existing_file(path), options.encoding)
    report.choices.append(f"encoding {text.encoding}")
    return text
