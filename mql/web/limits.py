"""What the workbench bounds. docs/workbench.md states each."""

from typing import NamedTuple

MEGABYTE = 1_000_000
MOST_ROWS_A_PAGE = 1000


class ServerLimits(NamedTuple):
    # Of one run, however many statements it has.
    seconds: float = 600
    upload: int = 500 * MEGABYTE
    request: int = MEGABYTE
    # Of all the results that are kept for paging, and their number.
    kept_bytes: int = 1000 * MEGABYTE
    kept_results: int = 50

    @property
    def disk(self) -> int:
        """For all uploads, and again for what one unpacks to."""
        return 10 * self.upload


def megabytes(size: int) -> str:
    return f"{size / MEGABYTE:,g} MB"
