"""Series from a long, a list or a row source, with their keys, points and perhaps times."""

from typing import NamedTuple

from mql.data.query import PRIVATE, Query, quoted
from mql.data.types import DOUBLE, Column, SqlType
from mql.errors import Error
from mql.families.similarity.layout import Cells, Layout, Lists
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import NOTHING, Selection, Source, beside
from mql.syntax.tree import Command, Sql
from mql.wording import listing

POINTS = Column("points", DOUBLE.list_of())
# This name is part of the storage format.
TIMES = f"{PRIVATE}times"


class Shape(NamedTuple):
    layout: Layout
    time: SqlType | None
    description: str
    rows: Query


def is_numeric_list(kind: SqlType) -> bool:
    return kind.is_list and (kind.element.is_number or kind.element.id == "null")


def shape_of(command: Command, source: Source) -> Shape:
    values = source.selection(command.parts("of"))
    if "sequence_by" in command.clauses:
        return _long(command, source, values)
    if "group_by" in command.clauses:
        raise Error(
            "the rows of a group have no order", "add one, as in SEQUENCE BY date", command.clauses["group_by"].span
        )
    if not values.columns:
        lists = [column for column in source.columns if is_numeric_list(column.type)]
        if len(lists) != 1:
            ways = "add SEQUENCE BY for a value a row, or name a list or a row's numbers with OF"
            hint = f"name it with OF; the candidates are {listing(column.name for column in lists)}" if lists else ways
            raise Error("it is not clear which column holds the series", hint)
        values = source.named(lists)

    fields = values.fields("value")
    is_list = len(fields) == 1 and is_numeric_list(fields[0].type)
    if is_list:
        points, description = fields[0].alias, "a list a row"
    elif len(fields) == 1 and fields[0].type.is_number:
        raise Error("one number a row needs an order to make a series", "add one, as in SEQUENCE BY date")
    else:
        _check_numbers(values)
        points, description = f"[{', '.join(f'{field.alias}::DOUBLE' for field in fields)}]", "a row of numbers"
    used = {field.name.lower() for field in fields}
    if values.explicit:
        used.update(*(part.names() for part in command.parts("of")))
    if is_list and not any(map(_spells_out_list, command.parts("of"))):
        # In `points[:n]`, n is not among the values, so it stays a key.
        used &= {column.name.lower() for column in source.columns if is_numeric_list(column.type)}
    keys = [column for column in source.columns if column.name.lower() not in used | source.partition_names]
    everything = source.named(source.columns)
    key_aliases = [field.alias for field in everything.fields("key") if Column(field.name, field.type) in keys]
    key_aliases[:0] = [field.alias for field in source.partition.fields("part")]
    keys = beside(with_partition_keys(source, keys), [POINTS], source.context)
    rows = source.select_fields(part=source.partition, key=everything, value=values)
    named = "".join(f"{alias} AS {quoted(key.name)}, " for alias, key in zip(key_aliases, keys, strict=True))
    return Shape(
        Lists(keys), None, description, Query(f"SELECT {named}CAST({points} AS DOUBLE[]) AS points FROM ", rows)
    )


def _spells_out_list(expression: Sql) -> bool:
    """Such as `[a, b, c]`, which is a row of numbers by another spelling."""
    first = expression.tokens[0]
    return first.key == "LIST_VALUE" or (first.key == "[" and all(token.key != "FOR" for token in first.children))


def _long(command: Command, source: Source, values: Selection) -> Shape:
    context, keys, times = source.context, source.group_keys(command), source.times(command)
    (time,) = times.fields("time")
    if values is NOTHING:
        others = source.columns_not_in([*command.parts("group_by"), *command.parts("sequence_by")])
        numbers = [column for column in others if column.type.is_number]
        if len(numbers) != 1:
            hint = f"name it with OF; the candidates are {listing(column.name for column in numbers or others)}"
            raise Error("it is not clear which column holds the values", hint)
        values = source.named(numbers)
    _check_numbers(values)
    if len(values.columns) > 1:
        raise Error("with SEQUENCE BY, OF takes one value", "keep one", command.clauses["of"].span)

    # LIMIT applies to the whole result, so a partition's key is just one more key of its series.
    key_columns = beside(with_partition_keys(source, keys.columns), [POINTS], context)
    aliases = [field.alias for field in (*source.partition.fields("part"), *keys.fields("key"))]
    moment = f"nullif({time.alias}, 'nan')" if time.type.is_float else time.alias
    rows = Query(
        f"SELECT {', '.join([*aliases, moment])}, {values.fields('value')[0].alias}::DOUBLE FROM ",
        source.select_fields(part=source.partition, key=keys, time=times, value=values),
    )
    needs = " or ".join(column.name for column in (*keys.columns, *times.columns))
    cells = Cells(key_columns, times.columns[0], len(keys.columns), needs, command.clauses["sequence_by"].span)
    by = f" for each {listing(key.name for key in key_columns)}" if aliases else ""
    return Shape(cells, time.type, f"{values.columns[0].name} by {time.name}{by}", rows)


def _check_numbers(values: Selection) -> None:
    for name, kind in values.columns:
        if not (kind.is_number or kind.id == "null"):
            raise Error(f"{name} is {kind.sql}, and a series is made of numbers", "leave it out of OF, or cast it")
