"""The files that a pattern matches, as one table in which each column is read one way."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from mql.data.files.reading import ReadOptions, Report
from mql.data.query import quoted
from mql.data.scratch import Scratch
from mql.wording import listing

Reader = Callable[[Scratch, str, ReadOptions, Report], str]

# A union widens these to the other without changing what a value means.
_WIDER = {"bigint": "double", "hugeint": "double", "date": "timestamp", "timestamp_ns": "timestamp"}


def read_many(read: Reader, scratch: Scratch, files: Sequence[str], options: ReadOptions, report: Report) -> str:
    reports = [Report() for _ in files]
    queries, mixed = _aligned(
        scratch, [read(scratch, file, options, own) for file, own in zip(files, reports, strict=True)]
    )
    report.choices.append(f"{len(files)} files, with their columns matched by name")
    for file, own in zip(files, reports, strict=True):
        report.cautions += [f"{os.path.basename(file)}: {caution}" for caution in own.cautions]
    if mixed:  # Left to the union, 1.50 in one file would become the text 1.5.
        as_text = replace(options, kept_as_text=mixed)
        queries, _ = _aligned(scratch, [read(scratch, file, as_text, Report()) for file in files])
        report.cautions.append(f"kept {listing(mixed)} as text, since the files do not agree on a type")
    return " UNION ALL BY NAME ".join(f"({query})" for query in queries)


def _aligned(scratch: Scratch, queries: list[str]) -> tuple[list[str], list[str]]:
    """The queries with their empty columns fit for any type, and the names whose types still disagree."""
    columns = [scratch.database.describe(query) for query in queries]
    typed = {name.lower() for described in columns for name, kind in described if kind.id != "varchar"}
    kinds: dict[str, set[str]] = {}
    for at, described in enumerate(columns):
        for name, kind in described:
            any_value = f"SELECT 1 FROM ({queries[at]}) WHERE {quoted(name)} IS NOT NULL LIMIT 1"
            if kind.id == "varchar" and name.lower() in typed and not scratch.database.fetch(any_value):
                queries[at] = f"SELECT * REPLACE (NULL AS {quoted(name)}) FROM ({queries[at]})"
            else:
                kinds.setdefault(name.lower(), set()).add(_WIDER.get(kind.id, kind.id))
    return queries, [name for name, found in kinds.items() if len(found) > 1]
