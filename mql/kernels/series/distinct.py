"""Thin out overlapping matches."""

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job


def distinct_matches(job: Job, positions: Array, reach: int) -> Array:
    """For matches in order, True for each that does not start within `reach` of an earlier one that is kept."""
    by_position = np.sort(positions)
    places, keep = np.searchsorted(by_position, positions), np.zeros(len(positions), bool)
    job.run("thinning matches", lambda: _thin(by_position, places, reach, np.zeros(len(positions), bool), keep))
    return keep


@kernel
def _thin(by_position: Array, places: Array, reach: int, dropped: Array, keep: Array) -> None:
    for match in range(len(places)):
        place = places[match]
        if not dropped[place]:
            keep[match] = True
            for other in range(max(0, place - reach), min(len(places), place + reach + 1)):
                dropped[other] |= abs(by_position[other] - by_position[place]) <= reach
