"""Text files that declare their columns' types: Weka's ARFF and Orange's .tab."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from mql.data.arrow import from_numpy, from_texts
from mql.data.files.clean_copy import SAMPLE_LINES, copy_lines
from mql.data.files.quoting import QUOTED, unquoted, unquoted_sql
from mql.data.files.reading import ReadOptions, Report, unique_names
from mql.data.files.records import records
from mql.data.files.text import TextFile
from mql.data.query import literal, quoted
from mql.data.rows import Rows
from mql.data.scratch import Scratch
from mql.data.types import BIGINT, VARCHAR, Column
from mql.errors import Error
from mql.wording import counted, shortened

# Above the 54,675 probe sets of a whole-genome expression array. DuckDB is slow to bind much wider tables.
MAX_ATTRIBUTES = 60_000

_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({QUOTED}|[^\s{{]+)\s*(.*)")
# Commas or blanks part the values. One that has a space in it should be quoted, but between commas need not be.
_VALUE = rf"{QUOTED}|[^\s,]+"
_VALUE_BETWEEN_COMMAS = rf"{QUOTED}|[^\s,](?:[^,\t]*[^\s,])?"
_ENTRY = rf"\s*[0-9]{{1,9}}\s+(?:{QUOTED}|[^,{{}}]+)\s*"
_SPARSE_ROW = rf"\{{(?:{_ENTRY}(?:,{_ENTRY})*|\s*)\}}"
_BEFORE_REMARK = rf"^(?:{QUOTED}|[^%]|[^\s]%)*?(?:$|(?:^|\s)%)"
# Java's SimpleDateFormat in strptime's terms, the longer before the shorter.
_DATE_FIELDS = (
    {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"}
    | {"HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M", "ss": "%S", "SSS": "%g", "a": "%p"}
    | {"EEEE": "%A", "EEE": "%a", "XXX": "%z", "X": "%z", "Z": "%z", "%": "%%"}
)
_DESCRIBED = [Column(name, BIGINT) for name in ("place", "kind", "is_integer")]
_DECLARED = [Column("owner", BIGINT), Column("value", VARCHAR)]
_ORANGE_TEXT = {"d", "discrete", "s", "string", "text"}
_ORANGE_TYPES = {*_ORANGE_TEXT, "c", "continuous", "n", "numeric", "t", "time"}
_ORANGE_FLAGS = re.compile(r"((class|c|meta|m|ignore|i|weight|w|\S+=\S*)( +|$))*")


class _Attribute(NamedTuple):
    name: str
    # From the SQL for its text to that for its value, which is NULL where the text does not fit. It has a {} in it.
    convert: str
    expected: str
    # What a sparse row means by leaving it out.
    zero: str | None
    is_integer: bool = False
    # The values that a nominal attribute may have.
    declared: Sequence[str] | None = None


def is_arff(text: TextFile) -> bool:
    lines = (line.strip() for line in islice(text.lines(), 10 * SAMPLE_LINES))
    return next((line for line in lines if line and line[0] != "%"), "").lower().startswith("@relation")


def read_arff(scratch: Scratch, text: TextFile, options: ReadOptions, report: Report) -> str:
    options.allow("an ARFF file", "encoding", "text")
    attributes, skip = _arff_header(text)
    names, width = unique_names([one.name for one in attributes], report), len(attributes)
    report.choices.append("ARFF, with its declared types")

    bare = rf"regexp_replace(regexp_extract(line, {literal(_BEFORE_REMARK)}), '(^|\s)%$', '')"
    lines = (
        f"SELECT row_number() OVER () + {skip} AS number, trim(if(contains(line, '%'), {bare}, line), ' \t') AS line "
        f"FROM {copy_lines(scratch, text, skip)}"
    )
    spaced, between_commas = (f"regexp_extract_all(line, {literal(form)})" for form in (_VALUE, _VALUE_BETWEEN_COMMAS))
    dense = (
        f"""CASE WHEN NOT regexp_matches(line, '[\\s''"]') THEN string_split(line, ',') """
        f"WHEN len({between_commas}) = {width} THEN {between_commas} ELSE {spaced} END"
    )
    entry = literal(rf"([0-9]{{1,9}})\s+({_VALUE_BETWEEN_COMMAS})")
    places, given = (f"regexp_extract_all(line[2:-2], {entry}, {group})" for group in (1, 2))
    zeros = ", ".join(literal(one.zero or "?") for one in attributes)
    parts = (
        f"SELECT number, line LIKE '{{%' AS is_sparse, if(is_sparse, {given}, {dense}) AS given, "
        f"if(is_sparse, {places}::INTEGER[], []) AS places, "
        f"NOT is_sparse OR regexp_full_match(line, {literal(_SPARSE_ROW)}) AS is_whole "
        f"FROM ({lines}) WHERE line != ''"
    )
    # Sorted together, each attribute's own entry comes just before the first value that the row gives it, if any.
    merged = f"list_grade_up(range(0, {width << 32}, {1 << 32}) || [place * {1 << 32} + at_ FOR place, at_ IN places])"
    parts = f"SELECT *, if(is_sparse, {merged}, []) AS merged FROM ({parts})"
    taken = f"[if(merged[at_ + 1] > {width}, merged[at_ + 1], own) FOR own, at_ IN merged IF own <= {width}]"
    filled_in = f"list_select([{zeros}] || given, {taken})"
    rows = scratch.table(
        f"SELECT number, if(is_sparse, {filled_in}, given) AS fields, "
        f"is_whole AND if(is_sparse, coalesce(list_max(places), 0) < {width}, len(given) = {width}) AS fits "
        f"FROM ({parts})"
    )
    for (number,) in scratch.database.fetch(f"SELECT number FROM {rows} WHERE NOT fits ORDER BY 1 ASC LIMIT 1"):
        raise Error(
            f"line {number} of {text.name} does not have a value for each of the {counted(width, 'attribute')}",
            "mend that line; a row's weight, as in {5}, must be taken off",
        )

    spell = unquoted_sql(scratch, f"SELECT unnest(fields) AS text FROM {rows}")
    cells = f"SELECT number, [if(field IN ('?', ''), NULL, {spell('field')}) FOR field IN fields] AS cells FROM {rows}"
    table = scratch.table(cells)
    typed = {at: one for at, one in enumerate(attributes, 1) if not options.keeps_as_text(names[at - 1])}
    fractional = _check_cells(scratch, text, table, typed)
    selected = []
    for at, name in enumerate(names, 1):
        convert = typed[at].convert if at in typed else "{}"
        if at in typed and typed[at].is_integer and at not in fractional:
            convert = "{}::BIGINT"
        selected.append(f"{convert.replace('{}', f'cells[{at}]', 1)} AS {quoted(name)}")
    return f"SELECT {', '.join(selected)} FROM {table}"


def _check_cells(scratch: Scratch, text: TextFile, table: str, attributes: Mapping[int, _Attribute]) -> set[int]:
    """Refuse a value that does not fit its type. Gives the places of the `integer` attributes that hold other numbers.

    The cells are taken as one long column, so that the query does not grow with the attributes.
    """
    tests, kinds, places, values = dict[str, int](), list[int](), list[int](), list[str]()
    for at, one in attributes.items():
        fits = "value NOTNULL" if one.declared is not None else f"{one.convert.replace('{}', 'cell', 1)} NOTNULL"
        kinds.append(tests.setdefault(fits, len(tests)))
        places += [at] * len(one.declared or ())
        values += one.declared or ()
    if not tests:
        return set()
    figures = [list(attributes), kinds, [one.is_integer for one in attributes.values()]]
    described = Rows.of(_DESCRIBED, [from_numpy(np.array(column, np.int64)) for column in figures])
    declared = Rows.of(_DECLARED, [from_numpy(np.array(places, np.int64)), from_texts(values)])
    cases = " ".join(f"WHEN {kind} THEN {fits}" for fits, kind in tests.items())
    found = scratch.database.fetch(
        f"SELECT place, min((number, cell)) FILTER (NOT fits) FROM (SELECT *, CASE kind {cases} END AS fits "
        f"FROM (SELECT number, unnest(cells) AS cell, generate_subscripts(cells, 1) AS place FROM {table}) "
        f"JOIN ({scratch.view(described)}) USING (place) "
        f"LEFT JOIN ({scratch.view(declared)}) ON place = owner AND cell = value WHERE cell NOTNULL) "
        # Weka takes `integer` for any number.
        "WHERE NOT fits OR (is_integer = 1 AND NOT regexp_full_match(cell, '[-+]?[0-9]{1,18}')) "
        "GROUP BY place ORDER BY place ASC"
    )
    for at, misfit in found:
        if misfit:
            raise Error(
                f'line {misfit[0]} of {text.name} has "{shortened(misfit[1], 40)}" for {attributes[at].name}, '
                f"which is not {attributes[at].expected}",
                f"mend that line, or LOAD the file WITH TEXT {literal(attributes[at].name)}",
            )
    return {at for at, _ in found}


def _arff_header(text: TextFile) -> tuple[list[_Attribute], int]:
    """The attributes, and the number of lines before the data."""
    attributes: list[_Attribute] = []
    pending = ""
    for number, raw in enumerate(text.lines(), 1):
        kept = re.match(_BEFORE_REMARK, raw.strip())
        line = f"{pending} {kept[0].removesuffix('%') if kept else raw}".strip()
        declared = _ATTRIBUTE.fullmatch(line)
        # A long list of values may go on over several lines.
        pending = line if declared and declared[2].startswith("{") and not line.endswith("}") else ""
        if line.lower() == "@data" and attributes:
            return attributes, number
        if pending or not line or line.lower().startswith("@relation"):
            continue
        if not declared or not (attribute := _attribute(unquoted(declared[1]), declared[2])):
            hint = "an attribute is numeric, integer, real, string, date or a list such as {a, b}, and @data follows"
            raise Error(f"line {number} of {text.name} cannot be read as ARFF: {shortened(line)}", hint)
        attributes.append(attribute)
        if len(attributes) > MAX_ATTRIBUTES:
            lines = f"read_csv({literal(text.name)}, sep = '', quote = '', header = false, names = ['line'])"
            query = f"SELECT string_split(line, ',') FROM {lines} WHERE line[1] NOT IN ('@', '%')"
            raise Error(f"the file has more than {MAX_ATTRIBUTES:,} attributes", f"read each row as one list: {query}")
    raise Error(f"{text.name} has no line @data", "check that the file is whole")


def _attribute(name: str, kind: str) -> _Attribute | None:
    word, _, rest = " ".join(kind.split(None, 1)).partition(" ")
    if kind.startswith("{"):
        listed = re.findall(_VALUE_BETWEEN_COMMAS if "," in kind else _VALUE, kind[1:-1])
        zero = listed[0] if listed else None
        return _Attribute(name, "{}", "among its declared values", zero, declared=list(map(unquoted, listed)))
    if word.lower() in ("numeric", "real", "integer"):
        return _Attribute(name, "TRY_CAST({} AS DOUBLE)", "a number", "0", is_integer=word.lower() == "integer")
    if word.lower() == "string":
        return _Attribute(name, "{}", "text", None)
    if word.lower() != "date":
        return None
    if not rest:
        return _Attribute(name, "TRY_CAST({} AS TIMESTAMP)", "a date", None)
    fields = f"'([^']*)'|{'|'.join(_DATE_FIELDS)}"
    form = re.sub(fields, lambda field: _DATE_FIELDS.get(field[0]) or field[1], unquoted(rest))
    cast = "" if re.search("%[HI]", form) else "::DATE"
    return _Attribute(name, f"try_strptime({{}}, {literal(form)}){cast}", f"a date such as {rest}", None)


def orange_options(text: TextFile, options: ReadOptions, report: Report) -> ReadOptions:
    """The options that read a table under Orange's three rows of names, types and flags. For any other, those given."""
    if text.is_sheet or options.skip is not None or options.header is not None or options.columns is not None:
        return options
    head = [row.fields for row in records(islice(text.lines(), 3), "\t")]
    if len(head) < 3 or not _is_orange_header(head, has_suffix=".tab" in text.name.lower()):
        return options
    names, types, _ = head
    report.choices.append("Orange's header on lines 1 to 3")
    words = [name for name, kind in zip(names, types, strict=False) if kind in _ORANGE_TEXT or " " in kind]
    return replace(
        options, delimiter="\t", skip=3, columns=names, text=(*options.text, *words), nulls=(*options.nulls, "?", "~")
    )


def _is_orange_header(head: Sequence[Sequence[str]], has_suffix: bool) -> bool:
    """A type may also be a list of the values, with spaces between them."""
    names, types, flags = head
    known = [kind for kind in types if kind in _ORANGE_TYPES]
    is_marked = has_suffix or any(len(kind) > 6 for kind in known) or "class" in flags
    return (
        len(types) <= len(names) >= len(flags)
        and (bool(known) or "class" in flags)
        and is_marked
        and all(not kind or kind in _ORANGE_TYPES or " " in kind for kind in types)
        and all(map(_ORANGE_FLAGS.fullmatch, flags))
    )
