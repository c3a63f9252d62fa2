"""Guesses at what a table's columns are for, from their names and values."""

import re
from collections.abc import Iterable

from mql.plan.profiles import named_like_key
from mql.web.columns import Summary, Survey

_BASKET = "invoice|order|receipt|trans|basket|cart|session|^tid$"
_PERSON = "(cust|customer|member|user|client|visitor|patient|account)[_ ]?(id|no|num|number|name|key|code)?$"
_ITEM = "item|product|article|descr|sku|page|event|title|code"
_TARGET = "class$|label|target|outcome|surviv|churn|species|risk|quality|^y$"
_FEW = 60


class Roles:
    def __init__(self, survey: Survey) -> None:
        self.rows = survey.rows
        self.columns = [column for column in survey.columns if column.distinct > 1]
        self.identifiers = [column for column in self.columns if column.is_identifier]
        lists = (column for column in self.columns if column.type.is_list)
        self.lists = sorted(lists, key=lambda column: column.name.lower() != "items")
        self.numbers = [column for column in self.columns if column.type.is_number]
        self._codes = [column for column in self.columns if column.type.is_text or column.type.is_integer]
        self._repeated = [column for column in self._codes if 3 * column.distinct <= 2 * column.filled]

    def basket(self) -> Summary | None:
        """The key of a long table. A table of any other shape has none."""
        narrow = self._repeated[:1] if len(self.columns) == 2 and len(self._codes) == 2 else []
        key = _named(self._repeated, _BASKET, _PERSON, r"(^|_)id$") or _first(narrow)
        return key if key and (narrow or _named(self._others(key), _ITEM)) else None

    def is_basket(self, key: Summary) -> bool:
        return bool(_named([key], _BASKET))

    def owner(self) -> Summary | None:
        """Whose history the rows are."""
        by_variety = sorted(self._repeated, key=lambda column: (not column.type.is_text, -column.distinct))
        return _named(self._repeated, _PERSON, r"(^|_)id$", _BASKET) or _first(by_variety)

    def item(self, *taken: Summary | None) -> Summary | None:
        others = self._others(*taken)
        texts = [column for column in others if column.type.is_text]
        named = _named(texts, *_ITEM.split("|")) or _named(others, _ITEM)
        return named or _first(sorted(others, key=lambda c: (c not in self._repeated, c not in texts, -c.distinct)))

    def time(self) -> Summary | None:
        dated = (column for column in self.columns if column.type.is_dated)
        return _first(dated) or _named(self.numbers, "time|date|position|step|^seq", "^(day|week|month|year)$")

    def target(self) -> Summary | None:
        simple = self.traits() or [column for column in self.columns if not column.is_identifier] or self.columns
        classes = [column for column in simple if column.distinct <= _FEW and not column.type.is_time]
        last = [column for column in simple[-1:] if column in classes or column.type.is_number]
        fewest = sorted(classes, key=lambda column: (column.distinct, -simple.index(column)))
        numbers = [column for column in self.numbers if not column.is_identifier]
        named = _named(sorted(classes, key=lambda column: column.distinct), _TARGET)
        return named or _first([*last, *fewest, *reversed(numbers), *reversed(simple)])

    def measure(self, *taken: Summary | None) -> Summary | None:
        """The number that a series follows."""
        free = (column for column in self.numbers if column not in taken)
        numbers = sorted(free, key=lambda column: (column.is_identifier, -column.filled))
        floats = (column for column in numbers if not column.type.is_integer)
        return _named(numbers, "value|price|close|amount|count") or _first([*floats, *numbers])

    def traits(self) -> list[Summary]:
        """The columns that describe a row in a few values or ranges, and mostly have one."""
        return [
            column
            for column in self.columns
            if 2 * column.filled > self.rows
            and not column.type.children
            and (column.distinct <= _FEW or column.type.is_number)
            and not column.is_identifier
            and not (column.type.is_integer and named_like_key(column.name))  # It may be another table's key.
        ]

    def _others(self, *taken: Summary | None) -> list[Summary]:
        return [column for column in self._codes if column not in taken]


def _named(columns: Iterable[Summary], *patterns: str) -> Summary | None:
    """The first column that fits the first pattern that any fits."""
    columns = list(columns)
    return _first(column for pattern in patterns for column in columns if re.search(pattern, column.name, re.I))


def _first(columns: Iterable[Summary]) -> Summary | None:
    return next(iter(columns), None)
