"""Conditions on attributes, as SQL that DuckDB and SQLite both read, and that selects exactly the rows meant."""

import math
import sys
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_texts
from mql.data.query import literal
from mql.kernels.job import Array
from mql.mining.supervised.schema import Attribute, Schema

_EPOCH = datetime(1970, 1, 1)
_LAST_MOMENT = 2**63 - 2
# DuckDB reads 0.1 as a DECIMAL, which is sure to become the nearest double only up to so many digits.
_SAFE_DIGITS = 15
# The one spelling that both DuckDB and SQLite read.
_INFINITIES = {math.inf: "9e999", -math.inf: "-9e999"}


class Range(NamedTuple):
    """low < x <= high, where a `low` of None and a `high` of infinity bound nothing."""

    attribute: int
    low: float | None
    high: float
    with_missing: bool

    def split(self, threshold: float, missing_left: bool) -> tuple["Range", "Range"]:
        """Its parts up to the threshold and above it."""
        attribute, low, high, with_missing = self
        lower = Range(attribute, low, min(threshold, high), with_missing and missing_left)
        above = threshold if low is None else max(threshold, low)
        return lower, Range(attribute, above, high, with_missing and not missing_left)


class Among(NamedTuple):
    """A category that the model has not seen is missing."""

    attribute: int
    categories: frozenset[int]
    with_missing: bool


Term = Range | Among


def merged(terms: Iterable[Term]) -> list[Term]:
    """The same conjunction with one term for each attribute, in the order of their first mention."""
    by_attribute: dict[int, Term] = {}
    for term in terms:
        other = by_attribute.get(term.attribute, term)
        with_missing = term.with_missing and other.with_missing
        if isinstance(term, Range) and isinstance(other, Range):
            low = max((low for low in (term.low, other.low) if low is not None), default=None)
            by_attribute[term.attribute] = Range(term.attribute, low, min(term.high, other.high), with_missing)
        elif isinstance(term, Among) and isinstance(other, Among):
            by_attribute[term.attribute] = Among(term.attribute, term.categories & other.categories, with_missing)
    return list(by_attribute.values())


def conjunction_sql(schema: Schema, terms: Iterable[Term]) -> str:
    texts = [term_sql(schema, term) for term in merged(terms)]
    return " AND ".join(text for text in texts if text != "true") or "true"


def term_sql(schema: Schema, term: Term) -> str:
    """True for the rows that meet the term, and false or NULL for the others."""
    attribute = schema.attributes[term.attribute]
    test = _range_sql(attribute, term) if isinstance(term, Range) else _among_sql(attribute, term)
    return with_null_test(attribute.sql, test, term.with_missing)


def with_null_test(sql: str, test: str, with_missing: bool) -> str:
    """A test of the values that are known, made to take in the missing ones or to leave them out."""
    if test == "true":
        return test if with_missing else f"{sql} IS NOT NULL"
    if not with_missing:
        return test
    return f"{sql} IS NULL" if test == "false" else f"({test} OR {sql} IS NULL)"


def range_test(sql: str, low: str | None, high: str | None) -> str:
    tests = [f"{sql} {sign} {bound}" for sign, bound in ((">", low), ("<=", high)) if bound]
    return " AND ".join(tests) or "true"


def list_test(sql: str, values: str, count: int, negated: bool) -> str:
    """`values` has so many literals, with commas between them."""
    if not count:
        return "true" if negated else "false"
    if count == 1:
        return f"{sql} {'<>' if negated else '='} {values}"
    return f"{sql} {'NOT IN' if negated else 'IN'} ({values})"


def for_any_rows(schema: Schema) -> Schema:
    """The schema for SQL that must hold on new rows too, where any floating-point column may have a NaN."""
    attributes = [
        one._replace(sql=f"nullif({one.sql}, 'NaN')")
        if one.kind == "float" and not one.sql.startswith("nullif(")
        else one
        for one in schema.for_new_rows().attributes
    ]
    return Schema(attributes, schema.classes)


def class_literals(schema: Schema) -> list[str]:
    assert schema.classes is not None
    values = [value for (value,) in schema.classes.tuples(for_display=True)]
    return [
        _INFINITIES.get(value) or number_literal(value)
        if isinstance(value, float)
        else literal(value)
        if isinstance(value, str)
        else str(value).lower()
        for value in values
    ]


def number_literal(number: float) -> str:
    number = max(-sys.float_info.max, min(float(number), sys.float_info.max))
    text = repr(number).removesuffix(".0")
    is_safe = "e" in text or len(text) - ("." in text) - ("-" in text) <= _SAFE_DIGITS
    return text if is_safe else f"{text}e0"


def number_literals(numbers: Array) -> pa.Array:
    """`number_literal` of each, without a call for each."""
    spelt = repr(numbers.clip(-sys.float_info.max, sys.float_info.max).tolist())[1:-1]
    texts = pc.split_pattern(from_texts([f"{spelt}, ".replace(".0, ", ", ")]), ", ").values[: len(numbers)]
    return pc.replace_substring_regex(texts, rf"^-?(?:\d\.?){{{_SAFE_DIGITS + 1},}}$", r"\0e0")


def _range_sql(attribute: Attribute, term: Range) -> str:
    if term.low is not None and term.low >= term.high:
        return "false"
    low = None if term.low is None else value_literal(attribute.kind, term.low)
    return range_test(attribute.sql, low, None if term.high == math.inf else value_literal(attribute.kind, term.high))


def _among_sql(attribute: Attribute, term: Among) -> str:
    assert attribute.categories is not None
    # Only NOT IN can take in the categories that no one has seen.
    negated = term.with_missing and attribute.kind == "text"
    listed = sorted(set(range(len(attribute.categories))) - term.categories if negated else term.categories)
    texts = [attribute.categories[at].as_py() for at in listed]
    values = ", ".join(map(literal, texts) if attribute.kind == "text" else texts)
    return list_test(attribute.sql, values, len(listed), negated)


def value_literal(kind: str, value: float) -> str:
    if kind in ("number", "float"):
        return number_literal(value)
    if math.isinf(value):
        return "'infinity'" if value > 0 else "'-infinity'"
    if kind == "date":
        return f"'{np.datetime64(int(value), 'D')}'"
    if kind == "time":
        return f"'{(_EPOCH + timedelta(microseconds=value)).time()}'"
    # Far from 1970 several moments share a double, and the last of them is the bound that selects them all.
    last = min((int(value) + math.floor(math.nextafter(value, math.inf))) // 2, _LAST_MOMENT)
    text = str(np.datetime64(last - (float(last) > value), "us")).replace("T", " ").removesuffix(".000000")
    return f"'{text}+00'" if kind == "timestamptz" else f"'{text}'"
