"""SPMF's format for sequences: items between spaces, -1 after each element and -2 after each sequence."""

from mql.data.files.clean_copy import copy_lines
from mql.data.files.reading import ReadOptions, Report
from mql.data.files.text import TextFile
from mql.data.scratch import Scratch
from mql.errors import Error
from mql.wording import shortened


def read_sequences(scratch: Scratch, text: TextFile, options: ReadOptions, report: Report) -> str:
    """A query with columns `id`, `position` and `item`. An empty sequence keeps one row, whose item is NULL."""
    skip = options.skip or 0
    numbered = f"SELECT row_number() OVER () + {skip} AS number, line FROM {copy_lines(scratch, text, skip)}"
    # Each word gets a space of its own on both sides, so that neighbouring marks can be split at.
    spaced = r"regexp_replace(' ' || line || ' ', '\s+', '  ', 'g')[2:-2]"
    lines = scratch.table(
        rf"SELECT number, {spaced} AS line FROM ({numbered}) WHERE regexp_matches(line, '^\s*[^\s#%@]')"
    )
    faulty = f"SELECT number, line FROM {lines} WHERE NOT suffix(line, ' -2 ') OR regexp_matches(line, ' <[0-9]+> ')"
    for number, line in scratch.database.fetch(f"{faulty} ORDER BY 1 ASC LIMIT 1"):
        hint = "write each as in 1 2 -1 3 -1 -2, without time stamps; LOAD TABLE reads a row for each event"
        raise Error(f"line {number} of {text.name} is not an SPMF sequence: {shortened(' '.join(line.split()))}", hint)

    items = "[item FOR item IN string_split(element, ' ') IF item != '']"
    elements = f"[{items} FOR element IN string_split(body, ' -1 ') IF trim(element) != '']"
    sequences = (
        f"SELECT row_number() OVER () AS id, {elements} AS elements "
        f"FROM (SELECT unnest(string_split(line, ' -2 ')[:-2]) AS body FROM {lines})"
    )
    events = scratch.table(
        "SELECT id, position, unnest(element) AS item "
        "FROM (SELECT id, unnest(range(1, greatest(len(elements), 1) + 1)) AS position, "
        f"unnest(if(len(elements) = 0, [[NULL]], elements)) AS element FROM ({sequences}))"
    )
    ((rows, whole),) = scratch.database.fetch(
        f"SELECT count(*), bool_and(regexp_full_match(item, '0|[1-9][0-9]{{0,8}}')) FROM {events}"
    )
    if not rows:
        raise Error("the file holds no sequences", "check the file and its path")
    return f"SELECT id, position, item::{'INTEGER' if whole else 'VARCHAR'} AS item FROM {events}"
