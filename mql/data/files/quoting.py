"""Values in single or double quotes, as Python, DuckDB, PostgreSQL and Weka write them."""

import re
from collections.abc import Callable

import pyarrow as pa

from mql.data.arrow import from_texts
from mql.data.scratch import Scratch

QUOTED = r"""'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*\""""

_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|U000[0-9a-f]{5}|.)|''|\"\"", re.S)
_LETTERS = {"n": "\n", "r": "\r", "t": "\t"}


def unquoted(text: str) -> str:
    def meaning(escape: re.Match[str]) -> str:
        if not (code := escape[1]):
            return text[0] if escape[0][0] == text[0] else escape[0]
        return chr(int(code[1:], 16)) if len(code) > 1 else _LETTERS.get(code, code)

    return _ESCAPE.sub(meaning, text[1:-1]) if re.fullmatch(QUOTED, text, re.S) else text


def unquoted_sql(scratch: Scratch, texts: str) -> Callable[[str], str]:
    """`unquoted` in SQL, for the values in the column `text` of a query. Only those with a backslash visit Python."""

    def each(values: pa.ChunkedArray) -> pa.Array:
        return from_texts([unquoted(value or "") for value in values.to_pylist()])

    function = ""
    if scratch.database.fetch(rf"SELECT 1 FROM ({texts}) WHERE contains(text, '\') LIMIT 1"):
        function = scratch.enter_context(scratch.database.function(each, ["VARCHAR"], "VARCHAR"))

    def spell(text: str) -> str:
        escaped = rf"WHEN contains({text}, '\') THEN {function}(row({text}))" if function else ""
        is_quoted = f"""len({text}) > 1 AND {text}[1] = {text}[-1] AND {text}[1] IN ('''', '"')"""
        inside = f"replace({text}[2:-2], repeat({text}[1], 2), {text}[1])"
        return f"CASE WHEN NOT ({is_quoted}) THEN {text} {escaped} ELSE {inside} END"

    return spell
