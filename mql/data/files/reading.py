"""What a reader is told, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

from mql.errors import Error


@dataclass(frozen=True)
class ReadOptions:
    """Each overrides what the reader would work out."""

    delimiter: str | None = None
    header: bool | None = None
    skip: int | None = None
    encoding: str | None = None
    decimal: str | None = None
    dates: str | None = None
    nulls: Sequence[str] = ()
    columns: Sequence[str] | None = None
    sheet: str | None = None
    table: str | None = None
    query: str | None = None
    # No option of LOAD: the columns, in lower case, on whose type the files of a pattern disagree.
    kept_as_text: Sequence[str] = ()
    escape_formulas: bool = True
    lasting: bool = False

    def allow(self, what: str, *names: str) -> None:
        """Refuse the options that would have no effect on this kind of source."""
        for option in fields(self):
            if (
                option.name not in (*names, "kept_as_text", "escape_formulas", "lasting")
                and getattr(self, option.name) != option.default
            ):
                hint = f"its options are {', '.join(names).upper()}" if names else "leave out WITH"
                raise Error(f"{option.name.upper()} does not apply to {what}", hint)


@dataclass
class Report:
    # How the file was read. LOAD always tells these.
    choices: list[str] = field(default_factory=list)
    # What was set aside or left in doubt. Any statement that reads the file tells these.
    cautions: list[str] = field(default_factory=list)
