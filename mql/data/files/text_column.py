"""A column of a text file while its type is worked out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mql.data.files.spellings import is_missing
from mql.data.files.spellings.spelling import Spelling
from mql.data.query import literal


@dataclass(eq=False)
class TextColumn:
    name: str
    sql: str
    sample: Sequence[str]
    # From the file's last lines. These are its values only if every line is a whole row.
    last: Sequence[str] = ()
    is_filled: bool = False
    fits: list[Spelling] = field(default_factory=list)
    spelling: Spelling | None = None

    @property
    def typed_sql(self) -> str:
        if not self.spelling:
            return self.sql
        # Marks for a missing value fail to convert, but for these two.
        if self.spelling.type == "DOUBLE":
            return f"nullif({self.spelling.convert(self.sql)}, 'nan'::DOUBLE)"
        if self.spelling.description and self.spelling.type == "BIGINT":
            return f"if(regexp_matches({self.sql}, '[0-9]'), {self.spelling.convert(self.sql)}, NULL)"
        return self.spelling.convert(self.sql)


def plausible(column: TextColumn, spellings: Sequence[Spelling]) -> Iterator[Spelling]:
    values = [value for value in dict.fromkeys(column.sample) if not is_missing(value)]
    if all(len(value) < 100 and re.search(r'(?i)[0-9]|^="|^(true|false|[-+]?inf(inity)?)$', value) for value in values):
        yield from (one for one in spellings if all(map(re.compile(one.pattern).fullmatch, values)))


def sql_names(pairs: Sequence[tuple[TextColumn, object]]) -> list[str]:
    return [column.sql for column, _ in pairs]


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"
