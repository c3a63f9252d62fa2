"""Files with one series a line: the UCR archive's text, and the .ts format."""

from itertools import islice
from typing import NamedTuple

from mql.data.files.clean_copy import copy_lines
from mql.data.files.reading import ReadOptions, Report
from mql.data.files.spellings import MISSING
from mql.data.files.text import TextFile
from mql.data.query import literal
from mql.data.scratch import Scratch
from mql.errors import Error
from mql.wording import shortened


class _Format(NamedTuple):
    """Where the data begins, and SQL for the label and the values of a `line`."""

    skip: int
    label: str
    values: str


def read_series(scratch: Scratch, text: TextFile, options: ReadOptions, report: Report) -> str:
    """A query with columns `id`, `label` and `points`."""
    skip, label, values = _format(text, options.skip or 0, report)
    marks = ", ".join(map(literal, ("", *options.nulls)))
    missing = f"value IN ({marks}) OR regexp_full_match(value, {literal(MISSING)})"
    lines = f"SELECT row_number() OVER () + {skip} AS number, line FROM {copy_lines(scratch, text, skip)}"
    parsed = scratch.table(
        f"SELECT number, label, [if({missing}, NULL, TRY_CAST(value AS DOUBLE)) FOR value IN texts] AS points, "
        f"[value FOR value IN texts IF TRY_CAST(value AS DOUBLE) IS NULL AND NOT ({missing})][1] AS stray "
        f"FROM (SELECT number, {label} AS label, {values} AS texts "
        f"FROM (SELECT number, trim(line, ' \t') AS line FROM ({lines})) "
        "WHERE NOT regexp_full_match(line, '[,; \t]*'))"
    )
    faulty = f"SELECT number, stray FROM {parsed} WHERE stray IS NOT NULL OR len(points) = 0 ORDER BY 1 ASC LIMIT 1"
    for number, stray in scratch.database.fetch(faulty):
        what = f'holds "{shortened(stray, 40)}", which is not a number' if stray else "has no values"
        hint = (
            "a line is a label and the numbers of one series; SKIP 1 passes over a header, and LOAD TABLE reads others"
        )
        raise Error(f"line {number} of {text.name} {what}", hint)

    number = "TRY_CAST(label AS DOUBLE)"
    ((rows, numeric, whole),) = scratch.database.fetch(
        f"SELECT count(*), bool_and(coalesce(abs({number}) < 1e15, false) AND NOT regexp_matches(label, '^0[0-9]')), "
        f"bool_and({number} = round({number})) FROM {parsed}"
    )
    if not rows:
        raise Error("the file holds no series", "check the file and its path")
    typed = "label" if not numeric else f"{number}::BIGINT" if whole else number
    return f"SELECT row_number() OVER () AS id, {typed} AS label, points FROM {parsed}"


def _format(text: TextFile, skip: int, report: Report) -> _Format:
    tags: dict[str, str] = {}
    for number, line in enumerate(islice(text.lines(), skip, None), skip):
        words = line.lower().split(maxsplit=2)
        if words[:1] == ["@data"]:
            report.choices.append("the .ts format")
            return _ts_format(tags, number + 1)
        if words and words[0].startswith("@"):
            tags[words[0]] = "".join(words[1:2])
        elif words and not words[0].startswith(("#", "%")):
            break
    else:
        raise Error("the file holds no series", "check the file and its path")
    report.choices.append("a label first, then the values")
    delimiter = next((mark for mark in "\t;," if mark in line.strip()), None)
    if delimiter:
        fields = f"[trim(field, ' \"') FOR field IN string_split(rtrim(line, '{delimiter}'), '{delimiter}')]"
    else:
        fields = "[field FOR field IN string_split(line, ' ') IF field != '']"
    return _Format(number, f"{fields}[1]", f"{fields}[2:]")


def _ts_format(tags: dict[str, str], skip: int) -> _Format:
    if tags.get("@timestamps") == "true" or tags.get("@univariate") == "false":
        raise Error("the file has time stamps or several dimensions", "LOAD SERIES reads one plain dimension")
    labelled = "true" in (tags.get("@classlabel"), tags.get("@targetlabel"))
    values = "regexp_replace(line, ':[^:]*$', '')" if labelled else "line"
    label = "trim(regexp_extract(line, ':([^:]*)$', 1))" if labelled else "NULL::VARCHAR"
    return _Format(skip, label, f"[trim(field) FOR field IN string_split({values}, ',')]")
