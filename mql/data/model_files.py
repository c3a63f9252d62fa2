"""A model's parts as one JSON file. docs/storage.md describes the format."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from mql.data.failures import translated
from mql.data.json_columns import from_json_arrays, to_json_arrays
from mql.data.opening import isolated
from mql.data.rows import Rows
from mql.data.types import Column
from mql.data.untrusted_sql import checked_type
from mql.errors import Error
from mql.wording import shortened

FORMAT, VERSION = "mql-model", 1
MOST_BYTES = 1 << 30
_MOST_PARTS, _MOST_COLUMNS = 64, 10_000

_HEAD = {"format": "VARCHAR", "version": "JSON"}
_COLUMN = {"name": "VARCHAR", "type": "VARCHAR", "values": "JSON"}
_BODY = {"method": "VARCHAR", "statement": "VARCHAR", "parts": [{"name": "VARCHAR", "columns": [_COLUMN]}]}
_COPY_AGAIN = "write it again with COPY MODEL name TO 'file.json'"


class ModelFile(NamedTuple):
    method: str
    statement: str
    parts: Mapping[str, Rows]


def damaged(problem: str) -> Error:
    return Error(f"the model's file is damaged: {problem}", _COPY_AGAIN)


def write_model(model: ModelFile, path: Path) -> None:
    head = {"format": FORMAT, "version": VERSION, "method": model.method, "statement": model.statement}
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write("{\n" + "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in head.items()))
        file.write('  "parts": [')
        for number, (part, rows) in enumerate(model.parts.items()):
            file.write(f'{"," if number else ""}\n    {{"name": {json.dumps(part)}, "columns": [')
            for at, ((name, kind), array) in enumerate(zip(rows.columns, to_json_arrays(rows), strict=True)):
                # Only the value tells which type each of these holds, and its text may not.
                is_open = any(leaf.id in ("union", "variant") for leaf in kind.leaves)
                if is_open and not from_json_arrays([array], [kind])[0].equals(rows.table.column(at)):
                    hint = "cast them to a plain type, and make the model again"
                    raise Error(
                        f"a model's file cannot hold these values of the type {kind.sql} exactly",
                        hint,
                        code="unsupported",
                    )
                described = f'"name": {json.dumps(name)}, "type": {json.dumps(kind.sql)}'
                file.writelines([f'{"," if at else ""}\n      {{{described}, "values": ', array, "}"])
            file.write("\n    ]}")
        file.write("\n  ]\n}\n")
    if path.stat().st_size > MOST_BYTES:
        raise Error(
            "the model is too large for a file: it would take over 1 GiB", "copy the database instead", code="limit"
        )


def begins_a_model(data: bytes) -> bool:
    return bool(re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"format"\s*:\s*"%b"' % FORMAT.encode(), data))


def read_model(data: bytes) -> ModelFile:
    """The types are checked, and the values against them. What the values mean is for the model to check."""
    foreign = Error("this is not a model's file", "LOAD MODEL reads what COPY MODEL wrote; for BIF, use LOAD NETWORK")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = ""
    if (head := _fields(text, _HEAD)) is None and FORMAT.encode() in data[:100]:
        raise damaged("it is not whole JSON")
    if not head or head["format"] != FORMAT:
        raise foreign
    if not re.fullmatch(r"[1-9]\d{0,8}", head["version"] or ""):
        raise damaged("it has no version")
    if int(head["version"]) > VERSION:
        message = f"the model's file is from a newer version of MQL: it has version {head['version']}, not {VERSION}"
        raise Error(message, "upgrade MQL")
    body = _fields(text, _BODY)
    if not _is_whole(body) or len(body["parts"]) > _MOST_PARTS:
        raise damaged("it lacks its method, its statement or its parts")
    parts: dict[str, Rows] = {}
    for part in body["parts"]:
        if not _is_whole(part) or not re.fullmatch(r"[a-z][a-z0-9_]{0,62}", part["name"]) or part["name"] in parts:
            raise damaged("a part has no columns, or no name of its own")
        parts[part["name"]] = _rows(part["name"], part["columns"])
    return ModelFile(body["method"], body["statement"], parts)


def _fields(text: str, structure: Mapping[str, Any]) -> Any:
    """DuckDB parses, so that a column's values stay one text. None if it is not a JSON object."""
    with translated(), isolated() as connection:
        query = "SELECT from_json(CASE WHEN json_valid($1) THEN $1 END, $2)"
        return connection.execute(query, [text, json.dumps(structure)]).fetchall()[0][0]


def _is_whole(fields: Any) -> bool:
    return fields is not None and None not in fields.values()


def _rows(part: str, listed: list[Any]) -> Rows:
    if not 0 < len(listed) <= _MOST_COLUMNS or not all(map(_is_whole, listed)):
        raise damaged(f"the part {part} lacks the names, types or values of its columns")
    columns = []
    for one in listed:
        if not one["name"] or "\0" in one["name"] or (kind := checked_type(one["type"])) is None:
            raise damaged(f"{_where(one['name'], part)} has no proper name or type")
        columns.append(Column(one["name"], kind))
    arrays = _values(part, columns, [one["values"] for one in listed])
    if len(set(map(len, arrays))) > 1 or len({name.lower() for name, _ in columns}) < len(columns):
        raise damaged(f"the columns of the part {part} differ in length, or share a name")
    return Rows.of(columns, arrays)


def _values(part: str, columns: Sequence[Column], texts: Sequence[str]) -> list[pa.ChunkedArray]:
    try:
        return from_json_arrays(texts, [kind for _, kind in columns])
    except Error:
        if len(columns) == 1:
            raise damaged(f"{_where(columns[0].name, part)} has values that are not of its type") from None
    # One at a time, to name the column at fault.
    return [_values(part, [column], [text])[0] for column, text in zip(columns, texts, strict=True)]


def _where(column: str, part: str) -> str:
    return f"the column {shortened(column, 40)} of the part {part}"
