"""DuckDB's relations as columns and rows."""

from typing import Any

from mql.data.rows import Rows
from mql.data.types import Column, SqlType


def rows_of(relation: Any) -> Rows:
    columns = columns_of(relation)
    return Rows(columns, in_transit(relation).to_arrow_table().rename_columns([column.name for column in columns]))


def in_transit(relation: Any) -> Any:
    kinds = [column.type for column in columns_of(relation)]
    if all(kind.in_transit == kind.sql for kind in kinds):
        return relation
    return relation.project(", ".join(f"CAST(#{at} AS {kind.in_transit})" for at, kind in enumerate(kinds, 1)))


def columns_of(relation: Any) -> list[Column]:
    return [Column(name, SqlType.of(kind)) for name, kind in zip(relation.columns, relation.types, strict=True)]
