"""A relation between small whole numbers, as one sorted list of targets for each source."""

from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array


class Links(NamedTuple):
    starts: Array
    targets: Array

    @staticmethod
    def of(sources: Array, targets: Array, size: int) -> "Links":
        """Pairs with a negative number are left out."""
        known = (sources >= 0) & (targets >= 0)
        sources, targets = sources[known], targets[known]
        starts = np.append(0, np.cumsum(np.bincount(sources, minlength=size)))
        return Links(starts, targets[np.lexsort((targets, sources))].astype(np.int32))

    @staticmethod
    def none(size: int) -> "Links":
        return Links(np.zeros(size + 1, np.int64), np.empty(0, np.int32))

    def follow(self, sources: Array) -> tuple[Array, Array]:
        """Every target of each source in turn, and the place in `sources` that it came from."""
        sizes = self.starts[sources + 1] - self.starts[sources]
        return self.targets[ranges(self.starts[sources], sizes)], np.repeat(np.arange(len(sources)), sizes)

    def among(self, kept: Array) -> "Links":
        """The links between the kept numbers, each renamed to its place in `kept`."""
        if not len(self.targets):
            return Links.none(len(kept))
        places = np.full(len(self.starts) - 1, -1)
        places[kept] = np.arange(len(kept))
        targets, sources = self.follow(kept)
        return Links.of(sources, places[targets], len(kept))


def ranges(starts: Array, sizes: Array) -> Array:
    """So many numbers from each start on, end to end."""
    return np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
