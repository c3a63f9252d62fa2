"""What a reader is told, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field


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


@dataclass
class Report:
    # How the file was read. LOAD always tells these.
    choices: list[str] = field(default_factory=list)
    # What was set aside or left in doubt. Any statement that reads the file tells these.
    cautions: list[str] = field(default_factory=list)
