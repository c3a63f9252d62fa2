"""From baskets and what is wanted to a forest, by either method."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mql.kernels.forests import joined
from mql.kernels.itemsets.collection import Collection
from mql.kernels.itemsets.model import NODE, Forest, Kind, LevelTrace, Wanted
from mql.kernels.job import Array, Job
from mql.kernels.links import Links


def mine(job: Job, baskets: Collection, wanted: Wanted, trace: list[LevelTrace] | None = None) -> Forest:
    """Search depth first; or, when given a `trace` to fill, level by level.

    Required items are not searched for. The baskets without them go, and they form the forest's base.
    """
    # Ranks come from all the baskets, so that constraints do not disturb the order of ties.
    by_rank = np.argsort(-baskets.counts, kind="stable")[: np.count_nonzero(baskets.counts)]
    conflicts = wanted.conflicts or Links.none(len(baskets.counts))
    if wanted.required:
        baskets = baskets.holding(job, wanted.required)
    counts, size = baskets.counts, baskets.size

    required, excluded = _mask(wanted.required, len(counts)), _mask(wanted.excluded, len(counts))
    barred = _mask(conflicts.follow(np.flatnonzero(required))[0], len(counts))
    everywhere = (counts == size) & ~barred & ~required & (wanted.kind != Kind.ALL)
    in_base = required | (everywhere & (np.diff(conflicts.starts) == 0))
    base = np.flatnonzero(in_base).astype(np.int32)
    root = np.zeros(1, NODE)
    if size < wanted.min_count or len(base) > wanted.max_length or (in_base & (excluded | barred)).any():
        return Forest(base, base[:0], root)

    frequent = by_rank[(counts[by_rank] >= wanted.min_count) & ~(in_base | barred)[by_rank]]
    subsumed = len(frequent) if wanted.kind == Kind.MAXIMAL else everywhere[frequent].any()
    if len(base) >= wanted.min_length and not subsumed:
        root["count"] = size
    ranked = frequent[~excluded[frequent]]
    addable = len(ranked)
    if wanted.kind != Kind.ALL:
        ranked = np.append(ranked, frequent[excluded[frequent]])
    rest = replace(wanted, min_length=wanted.min_length - len(base), max_length=wanted.max_length - len(base))

    pieces = []
    if trace is not None:
        trace.append(LevelTrace(1, int(np.count_nonzero(counts[~in_base])), 0, len(ranked)))
    if addable and rest.max_length > 0:
        pieces = baskets.search(job, ranked, addable, rest, conflicts.among(ranked), trace)
    return Forest(base, ranked.astype(np.int32), joined([root, *pieces]))


def _mask(items: Iterable[int], size: int) -> Array:
    mask = np.zeros(size, bool)
    mask[list(items)] = True
    return mask
