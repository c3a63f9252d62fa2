"""What the similarity kernels take and give. All series lie end to end in one array of values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array

# Margins for rounding and for underflow, so that no shortcut can lose a match that lies exactly at the radius.
SLACK, TINY = 1 + 1e-9, 1e-280
FEWER_MATCHES = "add or narrow WITHIN, or add or lower LIMIT"


def longest_run(length: int) -> int:
    return max(16, length // 4)


class WindowRuns(NamedTuple):
    """Runs of neighbouring windows: run t has `sizes[t]` windows, the first of which starts at `firsts[t]`."""

    firsts: Array
    sizes: Array

    @staticmethod
    def of(starts: Array, length: int, whole: bool) -> "WindowRuns":
        """The windows of a length in the series that begin at `starts`; if `whole`, only those that fill one."""
        windows = np.diff(starts) - length + 1
        windows = np.where(windows == 1, 1, 0) if whole else np.maximum(windows, 0)
        longest = longest_run(length)
        runs = -(-windows // longest)
        series = np.repeat(np.arange(len(runs)), runs)
        skipped = (np.arange(len(series)) - (np.cumsum(runs) - runs)[series]) * longest
        return WindowRuns(starts[series] + skipped, np.minimum(windows[series] - skipped, longest))

    def take(self, chosen: Array | slice) -> "WindowRuns":
        return WindowRuns(self.firsts[chosen], self.sizes[chosen])

    def near(self, chosen: Array, reach: int) -> Array:
        """True for each run that has a window within `reach` of one of the chosen runs."""
        ends = self.firsts + self.sizes
        following = np.searchsorted(ends[chosen], self.firsts - reach)
        return np.append(self.firsts[chosen], np.inf)[following] <= ends + reach


class SeriesQuery(NamedTuple):
    points: Array
    whole: bool  # Whether whole series are compared, or all their windows.
    normalize: bool
    band: int  # Half the width of the Sakoe-Chiba band. With 0, the distance is Euclidean.
    radius: float


class PreparedQuery(NamedTuple):
    """The query, normalised if the windows are, and its envelope: the least and greatest value within the band."""

    points: Array
    lower: Array
    upper: Array
    order: Array  # The places to compare first, to give up on a window soonest.
    band: int
    normalize: bool


class Matches(NamedTuple):
    positions: Array
    distances: Array

    def take(self, chosen: Array | slice) -> "Matches":
        return Matches(self.positions[chosen], self.distances[chosen])


def nearest_of(parts: Sequence[Matches], nearest: int) -> Matches:
    """All of them; or if `nearest` is not 0, so many and their ties."""
    matches = Matches(*map(np.concatenate, zip(*parts, strict=True)))
    if 0 < nearest < len(matches.distances):
        return matches.take(matches.distances <= np.partition(matches.distances, nearest - 1)[nearest - 1])
    return matches
