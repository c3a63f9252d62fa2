"""The copy of a delimited file as a table of trimmed text, in columns c0, c1 and so on; or the line where it fails."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from mql.data.files.blocks import NotPlainError, fits_in_memory, map_blocks
from mql.data.files.clean_copy import read_csv, read_lines, trimmed
from mql.data.files.columnar import BlockReader, Fit, Form, field_pattern
from mql.data.files.layout import TableLayout, delimiter_name
from mql.data.files.reading import ReadOptions
from mql.data.files.records import BLANKS, SPACES, WORD, records
from mql.data.files.spellings import MISSING, Spelling
from mql.data.files.text import MAX_LINE, TextFile
from mql.data.query import literal, matches
from mql.data.scratch import Scratch
from mql.errors import Error
from mql.wording import counted, shortened

# Off, every field is tidied and tested against each spelling that it may have.
TRY_SHORTCUT = True

# DuckDB's planning grows with the square of the expressions, so many columns get the shortest.
_MANY_COLUMNS = 100
_MOST_COLUMNS_TO_GROUP = 12
# SQL has a cost for each column, which only many rows repay. A file with less text than both of these is parsed once,
# by Arrow, and its rows are kept.
MOST_BYTES_TO_KEEP, MOST_BYTES_A_COLUMN = 1 << 25, 1 << 17
BLOCK_BYTES = 1 << 22

# When it pads short rows, DuckDB silently drops all that follows an unclosed quote. So the copy is given a
# last row that has this in one column more than the data, and a scan that misses the mark is known to be short.
_END_MARK = "mql-end-of-data"
_QUOTED_WORDS = (
    f"""[nullif(if(word LIKE '"%"', replace(word[2:-2], '""', '"'), word), '') """
    f"FOR word IN regexp_extract_all(line, {literal(WORD.pattern)})]"
)
# The zeros at the end of a fraction, with its mark if nothing else is left. All before them is the first group.
PADDING = r"(?:([.,][0-9]*[1-9])0+|[.,]0*)$"

# For each column, a pattern for its values; "" if it must be empty, and None for any text.
Patterns = Sequence[str | None]


class UnevenError(Exception):
    """Runs of spaces do not split every row alike."""


class Fields:
    def __init__(self, scratch: Scratch, text: TextFile, layout: TableLayout, copy: Path, options: ReadOptions) -> None:
        self._scratch, self._database = scratch, scratch.database
        self._text, self._layout, self._copy = text, layout, copy
        self._may_keep_rows = not options.is_one_of_many
        self._nulls, self._may_repeat = options.nulls, bool(layout.header) and options.columns is None
        self._delimiter_is_given = options.delimiter is not None
        self._names = [f"c{at}" for at in range(len(layout.names))]
        self._keeps_blanks = len(self._names) == 1 and options.skip is not None
        self._untrimmed: set[str] = set()
        # The columns that are not text after all, with their types.
        self.parsed: dict[str, str] = {}
        self._decimal = "."
        self._pads, self._parallel = False, True
        self.repeated_headers = 0
        self.matched_narrowest: set[str] = set()
        # What `sql` would give, if it is in memory already; and which of those columns are converted.
        self.rows: pa.Table | None = None
        self.converted: set[str] = set()

    @property
    def sql(self) -> str:
        # A filter on the columns would get a copy of the test for a repeated header for each that is blanked by it.
        rows = f"FROM ({self._fields(blanks_repeats=False)}) WHERE NOT repeated"
        return rows if self._keeps_blanks else f"{rows} AND filled"

    def count_blank_rows(self) -> int:
        return self._database.probe(f"SELECT count(*) FROM ({self._fields()}) WHERE NOT filled")[0][0]

    def keep_as_text(self, name: str) -> None:
        self.parsed.pop(name, None)
        self._untrimmed.discard(name)
        self.rows = None

    def twins(self, names: Sequence[str]) -> list[Sequence[str]]:
        """For each column's SQL, two of its values that differ only in the zeros at their end, or nothing."""
        parsed, self.parsed = self.parsed, {}
        try:
            cells = f"unnest([{', '.join(names)}]) AS cell, unnest(range({len(names)})) AS place"
            texts = f"SELECT DISTINCT place, trim(cell) AS cell FROM (SELECT {cells} FROM ({self._fields()}))"
        finally:
            self.parsed = parsed
        pairs = (
            f"SELECT place, [min(cell), max(cell)] AS pair FROM ({texts}) WHERE regexp_matches(cell, '[0-9]') "
            rf"GROUP BY place, regexp_replace(cell, {literal(PADDING)}, '\1') HAVING min(cell) != max(cell)"
        )
        found = dict(self._database.probe(f"SELECT place, min(pair) FROM ({pairs}) GROUP BY place"))
        return [found.get(place, ()) for place in range(len(names))]

    def all_match(
        self, patterns: Patterns, narrowest: Patterns, spellings: Sequence[Spelling | None], spans_lines: bool
    ) -> bool:
        """Whether every row is whole, and its fields match their patterns or are missing.

        If so, no field needs checking again, and unless one needs tidying, DuckDB converts what it can as it parses.
        The same pass tells whether they even match the `narrowest` patterns.
        """
        if self._layout.delimiter not in ",;\t|" or not TRY_SHORTCUT or self._nulls:
            return False
        try:
            worst = self._fit_by_arrow(list(map(Form, patterns, narrowest, spellings)))
        except NotPlainError:
            worst = self._fit_by_sql(patterns, narrowest, spans_lines)
        if worst == Fit.IRREGULAR:
            return False
        self._may_repeat = False
        sure = {name: one for name, one in zip(self._names, spellings, strict=True) if one}
        if worst == Fit.PADDED:
            # A cast to a number skips spaces by itself. One to a timestamp fails on those after a date.
            self._untrimmed = {name for name, one in sure.items() if one.type in ("BIGINT", "DOUBLE")}
        else:
            self._untrimmed = {
                name
                for name, pattern in zip(self._names, patterns, strict=True)
                if pattern is not None or not spans_lines
            }
            self._decimal = max((one.choice for one in sure.values() if one.type == "DOUBLE"), default=".")
            self.parsed = {
                name: one.type
                for name, one in sure.items()
                if one.is_cast or (one.type, one.choice) == ("DOUBLE", self._decimal)
            }
        return True

    def _may_match_header(self, patterns: Patterns) -> bool:
        """If not, a repeated header is among the rows that do not match."""
        return self._may_repeat and all(
            not pattern or re.fullmatch(f"{pattern}|{MISSING}|", name)
            for pattern, name in zip(patterns, self._layout.header, strict=True)
        )

    def _fit_by_arrow(self, forms: Sequence[Form]) -> Fit:
        size, width = self._copy.stat().st_size, len(forms)
        is_small = size <= min(MOST_BYTES_TO_KEEP, MOST_BYTES_A_COLUMN * width)
        # One pattern for a line of many columns is too large for DuckDB to match quickly.
        if not size or width == 1 or not (is_small or width > _MANY_COLUMNS):
            raise NotPlainError
        keeps_rows = is_small and self._may_keep_rows and fits_in_memory(self._scratch, self._copy)
        first_name = self._layout.header[0] if self._may_match_header([form.pattern for form in forms]) else None
        reader = BlockReader(self._layout.delimiter, forms, first_name, keeps_rows)
        worst, wider, tables = Fit.NARROWEST, set(), []
        for block in map_blocks(self._scratch, self._copy, BLOCK_BYTES, reader.read):
            if (worst := max(worst, block.fit)) == Fit.IRREGULAR:
                return worst
            wider |= block.wider
            tables.append(block.rows)
        self.matched_narrowest = {name for at, name in enumerate(self._names) if at not in wider}
        if keeps_rows:
            self.rows = pa.concat_tables(tables)
            self.converted = {name for name, form in zip(self._names, forms, strict=True) if form.arrow_type}
        return worst

    def _fit_by_sql(self, patterns: Patterns, narrowest: Patterns, spans_lines: bool) -> Fit:
        if self._may_match_header(patterns):
            return Fit.IRREGULAR
        try:
            ((worst,),) = self._database.probe(
                (self._by_fields if spans_lines else self._by_lines)(patterns, narrowest)
            )
        except Error:
            return Fit.IRREGULAR
        if worst == Fit.NARROWEST:
            self.matched_narrowest = set(self._names)
        return Fit.TIDY if worst is None else Fit(worst)

    def _by_lines(self, patterns: Patterns, narrowest: Patterns) -> str:
        """One pattern over the line is several times as fast as one for each field."""

        def test(patterns: Patterns, padded: bool) -> str:
            return f"line IS NULL OR {matches('line', _line_pattern(patterns, self._layout.delimiter, padded))}"

        return _worst(test, patterns, narrowest, read_lines(self._copy))

    def _by_fields(self, patterns: Patterns, narrowest: Patterns) -> str:
        """The fields that have patterns are joined again, by line breaks, which no pattern allows."""

        def test(patterns: Patterns, padded: bool) -> str:
            typed = {name: pattern for name, pattern in zip(self._names, patterns, strict=True) if pattern is not None}
            joined = r"\n".join(field_pattern(pattern, padded) for pattern in typed.values())
            return matches(f"concat({', chr(10), '.join(typed) or 'NULL'})", joined)

        return _worst(test, patterns, narrowest, self._read(dict.fromkeys(self._names, "VARCHAR")))

    def scan(self, aggregates: Sequence[str], columns: Sequence[str]) -> Sequence[Any]:
        """Aggregates of the columns, which must not depend on how often a value occurs."""
        rows = f"SELECT *, 1 AS times FROM ({self._fields()})"
        if len(columns) <= _MOST_COLUMNS_TO_GROUP:  # Then each value is tested once.
            sets = ", ".join(f"({name})" for name in ("spare, repeated", *columns))
            kept = ", ".join(["spare, repeated, count(*) AS times", *columns])
            rows = f"SELECT {kept} FROM ({self._fields()}) GROUP BY GROUPING SETS ({sets})"
        checks = "sum(times) FILTER (spare IS NOT NULL), max(spare), sum(times) FILTER (repeated)"
        try:
            ((spares, spare, self.repeated_headers, *values),) = self._database.probe(
                f"SELECT {', '.join([checks, *aggregates])} FROM ({rows})"
            )
        except Error as error:
            if self._make_lenient(error):
                return self.scan(aggregates, columns)
            raise first_fault(self._text, self._layout) or error from None
        if self._pads and (spares, spare) != (1, _END_MARK):
            raise first_fault(self._text, self._layout) or Error("the file's quotes do not pair up", "check them")
        if spares and self._layout.delimiter == SPACES:
            if not self._delimiter_is_given:
                raise UnevenError
            if fault := first_fault(self._text, self._layout):
                raise fault
        self._may_repeat &= bool(self.repeated_headers)
        return values

    def _make_lenient(self, error: Error) -> bool:
        """Go on to a slower way of parsing, if there is one: with short rows, then with line breaks in values too."""
        if not self._pads and self._layout.delimiter != SPACES:
            self._pads = True
            with self._copy.open("a", encoding="utf-8", newline="") as copy:
                copy.write(self._layout.delimiter * len(self._names) + _END_MARK + "\n")
            return True
        was_parallel, self._parallel = self._parallel, False
        return was_parallel and "parallel" in error.message

    def _fields(self, blanks_repeats: bool = True) -> str:
        # Files that were joined end to end have the header again.
        header = [literal(field) if field else "NULL" for field in self._layout.header]
        # The first test spares most rows the making of a list.
        repeated = (
            f"c0 IS NOT DISTINCT FROM {header[0]} "
            f"AND [{', '.join(self._names)}] IS NOT DISTINCT FROM [{', '.join(header)}]"
            if self._may_repeat and sum(map(bool, self._layout.header)) > 1
            else "false"
        )
        marks = ", ".join(map(literal, self._nulls))
        is_repeat = "repeated" if blanks_repeats else "false"
        blanked = (
            f"if({is_repeat}{f' OR {name} IN ({marks})' if marks else ''}, NULL, {name}) AS {name}"
            for name in self._names
        )
        filled = " OR ".join(f"{name} IS NOT NULL" for name in self._names)  # A row of marks for NULL is no blank row.
        rows = f"SELECT *, {repeated} AS repeated, {filled} AS filled FROM ({self._split()})"
        return f"SELECT {', '.join(blanked)}, spare, repeated, filled FROM ({rows})"

    def _split(self) -> str:
        """The fields, and `spare`, which is NULL unless a row has too many."""
        names = self._names
        if self._layout.delimiter == SPACES:
            split = "list_filter(string_split(replace(line, '\t', ' '), ' '), lambda field: field != '')"
            split = f"""if(contains(line, '"'), {_QUOTED_WORDS}, {split})"""
            columns = ", ".join(f"fields[{at}] AS {name}" for at, name in enumerate(names, 1))
            uneven = f"if(len(fields) IN (0, {len(names)}), NULL, 'uneven')"
            return f"SELECT {columns}, {uneven} AS spare FROM (SELECT {split} AS fields FROM {read_lines(self._copy)})"
        types = {name: self.parsed.get(name, "VARCHAR") for name in names + (["spare"] if self._pads else [])}
        columns = ", ".join(
            f"{name if name in self._untrimmed else trimmed(name, len(names) <= _MANY_COLUMNS)} AS {name}"
            for name in types
        )
        spare = "" if self._pads else ", NULL::VARCHAR AS spare"
        return f"SELECT {columns}{spare} FROM {self._read(types)}"

    def _read(self, types: Mapping[str, str]) -> str:
        dialect = f"delim = {literal(self._layout.delimiter)}, quote = '\"', escape = '\"'"
        dialect += f", decimal_separator = '{self._decimal}'"
        return read_csv(self._copy, types, f"{dialect}, null_padding = {self._pads}, parallel = {self._parallel}")


def _worst(test: Callable[[Patterns, bool], str], patterns: Patterns, narrowest: Patterns, rows: str) -> str:
    tests = {Fit.NARROWEST: test(narrowest, False), Fit.TIDY: test(patterns, False), Fit.PADDED: test(patterns, True)}
    if narrowest == patterns:
        del tests[Fit.TIDY]
    cases = " ".join(f"WHEN {sql} THEN {level}" for level, sql in tests.items())
    return f"SELECT max(CASE {cases} ELSE {Fit.IRREGULAR} END) FROM {rows}"


def _line_pattern(patterns: Patterns, mark: str, padded: bool) -> str:
    if padded:
        text, space = f'(?:[^"{mark} ][^{mark}]*| +(?:[^"{mark} ][^{mark}]*)?|"(?:[^"]|"")*"|)', " *"
    else:
        edge, quoted_edge = f'[^"{mark}{BLANKS}]', f'(?:[^"{BLANKS}]|"")'
        text, space = f'(?:{edge}(?:[^{mark}]*{edge})?|"(?:{quoted_edge}(?:(?:[^"]|"")*{quoted_edge})?)?"|)', ""

    def field(pattern: str | None) -> str:
        if not pattern:
            return text if pattern is None else '(?:"")?'
        value = f"{space}(?:{pattern}|{MISSING}){space}" if padded else f"(?:{pattern})"
        # Unquoted, a decimal comma would be a delimiter.
        bare = "" if mark == "," and "[,]" in pattern else f"{value}|"
        return f'(?:{bare}"{value}"|""|)'

    return f"[{mark}]".join(map(field, patterns)) + f"|[{mark}]{{{len(patterns) - 1}}}"


_MOST_ROWS_OF_PREAMBLE = 30


def first_fault(text: TextFile, layout: TableLayout) -> Error | None:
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


def _hint(layout: TableLayout, number: int, width: int) -> str:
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
