"""From baskets and what is wanted to a forest, by either method."""

from dataclasses import replace

import numpy as np

from mql.kernels.itemsets import apriori, depth_first
from mql.kernels.itemsets.index import Census, take_census
from mql.kernels.itemsets.model import NODE, Forest, Kind, LevelTrace, Wanted
from mql.kernels.job import Array, Job


def mine(job: Job, census: Census, wanted: Wanted, trace: list[LevelTrace] | None = None) -> Forest:
    """Search depth first; or, when given a `trace` to fill, level by level.

    Required items are not searched for. The baskets without them go, and they form the forest's base.
    """
    # Ranks come from all the baskets, so that constraints do not disturb the order of ties.
    by_rank = np.argsort(-census.counts, kind="stable")[: np.count_nonzero(census.counts)]
    if wanted.required:
        baskets = census.baskets
        for item in wanted.required:
            baskets = baskets.holding(item)
        census = take_census(job, baskets, len(census.counts))
    counts, size = census.counts, census.baskets.size

    in_base = _mask(wanted.required, len(counts)) | ((counts == size) & (wanted.kind != Kind.ALL))
    excluded = _mask(wanted.excluded, len(counts))
    base = np.flatnonzero(in_base).astype(np.int32)
    root = np.zeros(1, NODE)
    if size < wanted.min_count or len(base) > wanted.max_length or (in_base & excluded).any():
        return Forest(base, base[:0], root)

    frequent = by_rank[(counts[by_rank] >= wanted.min_count) & ~in_base[by_rank]]
    if len(base) >= wanted.min_length and not (wanted.kind == Kind.MAXIMAL and len(frequent)):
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
        if trace is None:
            pieces = depth_first.search(job, census, ranked, addable, rest)
        else:
            pieces = [apriori.search(job, census, ranked, addable, rest, trace)]
    nodes = np.concatenate([piece.view(np.int32) for piece in (root, *pieces)]).view(NODE)
    return Forest(base, ranked.astype(np.int32), nodes)


def _mask(items: frozenset[int], size: int) -> Array:
    mask = np.zeros(size, bool)
    mask[list(items)] = True
    return mask
