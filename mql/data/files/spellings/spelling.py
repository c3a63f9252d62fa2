"""One way in which a column of text may spell its values."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Spelling:
    """A column is read this way only if every value matches `pattern` and converts."""

    type: str
    pattern: str
    # From the SQL for a text to the SQL for its value, NULL where there is none.
    convert: Callable[[str], str]
    # Whether a value can match the pattern and still not convert, as 31 February does.
    fallible: bool = False
    # The option that chooses between this spelling and its rivals, and its value for this one.
    option: str = ""
    choice: str = ""
    description: str = ""
    # A further condition on the whole column, as an aggregate.
    condition: Callable[[str], str] | None = None
    # A pattern whose every match converts, and has no line break. A comma in it must be written [,].
    sure: str | None = None
    # Codes look like this too, so it is used only if this option is given.
    only_with: str = ""
    # Whether its years have two digits, or may have.
    short_years: bool = False

    @property
    def is_cast(self) -> bool:
        return self.convert("text") == f"TRY_CAST(text AS {self.type})"


def cast(kind: str, pattern: str, fallible: bool = False, sure: str | None = None) -> Spelling:
    return Spelling(kind, pattern, lambda text: f"TRY_CAST({text} AS {kind})", fallible, sure=sure)
