"""The nearest of a model's anchors, as SQL that DuckDB and SQLite both read."""

from itertools import groupby

from mql.errors import SourceText
from mql.families.clusters.space import LARGEST, Space
from mql.kernels.job import Array
from mql.mining.supervised.portable import argmax_sql, double_literal, offset_sql, sum_sql
from mql.syntax.tokens import key_at, span_of, split_statements


def nearest_sql(select_list: str, space: Space, anchors: Array, clusters: Array) -> str:
    """The cluster's number by Euclidean distance, or NULL for a row that lacks a value."""
    values, gaps = [], []
    for sql, origin, unit in zip(_expressions(select_list), space.origins.tolist(), space.units.tolist(), strict=True):
        value = offset_sql(f"CAST({sql} AS DOUBLE)", origin)
        values.append(value if unit == 1 else f"{value} / {double_literal(unit)}")
        gaps.append(f"WHEN {sql} IS NULL OR abs(CAST({sql} AS DOUBLE)) > {LARGEST:g} THEN NULL")
    squares = (
        [f"power({offset_sql(value, own)}, 2)" for value, own in zip(values, anchor, strict=True)]
        for anchor in anchors.tolist()
    )
    nearest = argmax_sql([f"-{sum_sql(own)}" for own in squares], list(map(str, (clusters + 1).tolist())))
    return "\n".join(["CASE", *gaps, f"ELSE {nearest}", "END"])


def _expressions(select_list: str) -> list[str]:
    """Without their aliases, and in brackets unless they are names."""
    tokens = next(split_statements(SourceText(select_list)))
    entries = [list(entry) for is_comma, entry in groupby(tokens, lambda token: token.key == ",") if not is_comma]
    bare = [entry[:-2] if key_at(entry, len(entry) - 2) == "AS" else entry for entry in entries]
    return [span_of(entry).text if len(entry) == 1 else f"({span_of(entry).text})" for entry in bare]
