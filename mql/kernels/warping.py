"""Nearest neighbours by dynamic time warping (DTW) in a Sakoe-Chiba band, pruned by LB_Keogh and early abandoning.

A point is a series, channel after channel, and then any other inputs, whose squared differences are added as they
are. The distance is that of the search for sequences, and the vote that of the other neighbours.
"""

import math
from typing import NamedTuple

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job
from mql.kernels.neighbours import Voters, Votes, VoteWork, clear, count_votes, keep_voter, square_between
from mql.kernels.series.channels import ChannelQuery, squared_channel_distance
from mql.kernels.series.distance import envelope, z_normalize


class _Queries(NamedTuple):
    # [query, input]
    numbers: Array
    slacks: Array
    # [query, channel, position]: the series, and its envelope.
    points: Array
    lower: Array
    upper: Array
    band: int


class _Buffers(NamedTuple):
    # Each voter's squared distance without warping.
    unwarped: Array
    scratch: Array
    # The order in which to compare places and channels, which a whole series has no use for.
    order: Array


class Warping:
    def __init__(self, voters: Voters, shape: tuple[int, ...], band: int) -> None:
        """`shape` is the series' length, after the number of its channels if it has any."""
        self._voters, self._shape, self._band = voters, (1, *shape)[-2:], band
        self._series = self._series_of(voters.numbers)

    def vote(self, job: Job, numbers: Array, slacks: Array) -> Votes:
        voters, points = self._voters, self._series_of(numbers)
        lower, upper = map(np.ascontiguousarray, envelope(points, self._band))
        queries, votes = _Queries(numbers, slacks, points, lower, upper, self._band), Votes.empty(len(slacks), voters)
        buffers = _Buffers(np.empty(len(self._series)), np.empty((3, self._shape[1] + 1)), np.empty((1, 0), np.uint64))
        _search(voters, self._series, queries, VoteWork.of(voters), buffers, votes, job.cancelled)
        return votes

    def _series_of(self, numbers: Array) -> Array:
        return np.ascontiguousarray(numbers[:, : math.prod(self._shape)]).reshape(-1, *self._shape)


def normalize_each(series: Array) -> None:
    """Each row by itself, in place. Gaps stay, and have no say."""
    _normalize_each(series, np.empty(series.shape[1]))


@kernel
def _normalize_each(series: Array, known: Array) -> None:
    for row in range(len(series)):
        own, count = series[row], 0
        for at in range(len(own)):
            known[count] = own[at]
            count += abs(own[at]) < math.inf
        if count:
            z_normalize(known[:count])
        for at in range(len(own) - 1, -1, -1):
            if abs(own[at]) < math.inf:
                count -= 1
                own[at] = known[count]


@kernel
def _search(
    voters: Voters, series: Array, queries: _Queries, work: VoteWork, buffers: _Buffers, votes: Votes, cancelled: Array
) -> None:
    """The voters that are nearest without warping are tried first, since they soon give a tight bound."""
    unwarped, scratch, order = buffers
    end = series.shape[1] * series.shape[2]
    for row in range(len(queries.slacks)):
        point, slack, near = queries.numbers[row], queries.slacks[row], math.inf
        clear(work.heap, math.inf)
        for voter in range(len(series)):
            unwarped[voter] = square_between(point, voters.numbers[voter])
            if unwarped[voter] <= near:
                near = keep_voter(voters, voter, unwarped[voter], slack, work, voter)

        lower, upper = queries.lower[row], queries.upper[row]
        query = ChannelQuery(queries.points[row], lower, upper, order, queries.band, False, order[0])
        size, bound = 0, near
        clear(work.heap, math.inf)
        for sweep in range(2):
            for voter in range(len(series)):
                if cancelled[0]:
                    return
                if (unwarped[voter] > near) != sweep:
                    continue
                others = square_between(point[end:], voters.numbers[voter, end:])
                square = others + squared_channel_distance(series[voter], query, bound - others, scratch)
                if square <= bound:
                    bound, size = min(bound, keep_voter(voters, voter, square, slack, work, size)), size + 1
        votes.winners[row] = count_votes(voters, slack, work, size, votes.shares[row])
