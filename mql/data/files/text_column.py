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
    # Whether it is known that no number in it has two spellings.
    is_spelt_one_way: bool = False
    fits: list[Spelling] = field(default_factory=list)
    spelling: Spelling | None = None

    def typed_sql(self, nulls: Sequence[str]) -> str:
        """A number among the `nulls` means NULL however it is written, so -200 also stands for -200.0."""
        if not (spelling := self.spelling):
            return self.sql
        value = spelling.convert(self.sql)
        # Marks for a missing value fail to convert, but for these two.
        if spelling.type == "DOUBLE":
            value = f"nullif({value}, 'nan'::DOUBLE)"
        elif spelling.description and spelling.type == "BIGINT":
            value = f"if(regexp_matches({self.sql}, '[0-9]'), {value}, NULL)"
        marks = ", ".join(spelling.convert(literal(mark)) for mark in nulls if re.fullmatch(spelling.pattern, mark))
        return f"if({value} IN ({marks}), NULL, {value})" if marks else value


def plausible(column: TextColumn, spellings: Sequence[Spelling]) -> Iterator[Spelling]:
    values = [value for value in dict.fromkeys(column.sample) if not is_missing(value)]
    if all(len(value) < 100 and re.search(r'(?i)[0-9]|^="|^(true|false|[-+]?inf(inity)?)$', value) for value in values):
        yield from (one for one in spellings if all(map(re.compile(one.pattern).fullmatch, values)))


def sql_names(pairs: Sequence[tuple[TextColumn, object]]) -> list[str]:
    return [column.sql for column, _ in pairs]


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"
