"""What help, completion and forms know of a statement. Most of it is read from its lines of syntax."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

# Lines that many statements have.
SOURCE = ("FROM source", "[WHERE condition]", "[DURING calendar]")
PARTITIONS = "[PARTITION BY columns]"
OPTIONS = "[WITH options]"
FINISH = ("[HAVING condition]", "[ORDER BY columns]", "[LIMIT number]", "[OFFSET number]")


class Slot(NamedTuple):
    """A clause: its keywords, what follows them (`column`, `columns`, `source`, `model`, ...), and whether it must."""

    words: str
    takes: str
    needed: bool


@dataclass(frozen=True)
class Guide:
    rule: str
    summary: str
    # The opening, then a clause a line. Keywords are in capitals, and what may be left out is in square brackets.
    syntax: Sequence[str]
    # Runs on the demo tables. {samples} stands for the folder of their files.
    example: str
    # The names of the columns that its result may have, with spaces between.
    gives: str = ""
    methods: Sequence[str] = ()
    # The clause, by its rule, that tells it from another statement with the same opening.
    decided_by: str = ""

    @property
    def opening(self) -> str:
        """The keywords that it always begins with."""
        return re.split(r" [a-z]| \w+ \|| TO ", re.sub(r" \[.*?\]", "", self.syntax[0]))[0]

    @property
    def variants(self) -> list[str]:
        """The keywords of which one may follow the first, such as CLOSED and MAXIMAL."""
        found = re.match(r"\w+ \[([A-Z |]+)\]", self.syntax[0])
        return found[1].split(" | ") if found else []

    @property
    def title(self) -> str:
        return f"{self.opening} {self.decided_by.upper().replace('_', ' ')}".strip()

    @property
    def clauses(self) -> list[Slot]:
        parts = (re.findall(r"(\[?)([A-Z ]+) (.*?)\]?$", line)[0] for line in self.syntax[1:])
        return [Slot(words, takes, not bracket) for bracket, words, takes in parts]
