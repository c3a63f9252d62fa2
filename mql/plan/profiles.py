"""What a column's values say about its role."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mql.data.database import Database
from mql.plan.source import Field

_FEWEST_ROWS = 100
_ID_WORDS = {"id", "key", "no", "nr", "number", "code", "index", "idx"}
_WORDS_ENDING_IN_ID = re.compile(
    r"(paid|valid|bid|acid|fluid|liquid|solid|grid|lipid|humid|hybrid|rapid|covid|void|mid|aid)$"
)


class Profile(NamedTuple):
    field: Field
    rows: int
    filled: int
    distinct: int
    # From the least whole number to the greatest, both counted.
    extent: int | None
    is_truth: bool

    @property
    def is_identifier(self) -> bool:
        if self.rows < _FEWEST_ROWS:
            return False
        if self.field.type.is_text or self.field.type.id == "uuid":
            return 2 * self.distinct > self.filled and self.distinct > 1
        all_distinct = self.field.type.is_integer and self.distinct == self.filled > 2
        return all_distinct and (self.extent == self.distinct or _named_like_id(self.field.name))


def profile(database: Database, table: str, fields: Sequence[Field]) -> list[Profile]:
    profiles = []
    for field in fields:
        kind = field.type
        value = f"nullif({field.alias}, 'nan')" if kind.is_float else field.alias
        extent = f"max({value})::HUGEINT - min({value})::HUGEINT + 1" if kind.is_small_integer else "NULL"
        truth = f"coalesce(bool_and({value} IN (0, 1)), true)" if kind.is_number else str(kind.id == "boolean")
        (figures,) = database.fetch(
            f"SELECT count(*), count({value}), count(DISTINCT {value}), {extent}, {truth} FROM {table}"
        )
        profiles.append(Profile(field, *figures))
    return profiles


def _named_like_id(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words:
        return False
    return (
        words[-1] in _ID_WORDS
        or words[0] == "id"
        or (words[-1].endswith("id") and not _WORDS_ENDING_IN_ID.search(words[-1]))
    )
