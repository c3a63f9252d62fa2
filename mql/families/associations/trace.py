"""What EXPLAIN ANALYZE shows of Apriori.

The kernel joins the rarest items first, which makes fewer candidates. For a small search, the levels are therefore
worked through again with the items in their own order, as a textbook has them. The same candidates survive pruning.
"""

from collections.abc import Callable, Sequence
from itertools import combinations, groupby

import numpy as np

from mql.binder.operator import Step
from mql.inputs.baskets.dataset import BasketDataset
from mql.kernels.itemsets.model import Baskets, LevelTrace
from mql.kernels.job import Array
from mql.wording import counted

MOST_CANDIDATES_SHOWN = 100


def summary(level: LevelTrace) -> Step:
    length, candidates, pruned, frequent = level
    return Step(
        f"level {length}", f"{counted(candidates, 'candidate')}, {pruned:,} pruned, {frequent:,} frequent", frequent
    )


def worked_example(
    data: BasketDataset, items: Sequence[int], count: Callable[[Baskets], Array], min_count: int, longest: int
) -> list[Step] | None:
    """Each level, and under it each candidate with its count or the reason for pruning it. None if they are many."""
    show, steps, shown = data.vocabulary.show, list[Step](), 0
    candidates: list[tuple[int, ...]] = [(item,) for item in items]
    frequent: list[tuple[int, ...]] = [()]

    def objection(candidate: tuple[int, ...]) -> str:
        if len(candidate) == 2 and data.conflicts and candidate[1] in data.conflicts.follow(np.array(candidate[:1]))[0]:
            return "one is a category of the other"
        missing = [part for part in combinations(candidate, len(candidate) - 1) if part not in frequent]
        return f"{show(missing[0])} is not among the frequent" if missing else ""

    while candidates and (length := len(candidates[0])) <= longest:
        if (shown := shown + len(candidates)) > MOST_CANDIDATES_SHOWN:
            return None
        reasons = {candidate: objection(candidate) for candidate in candidates}
        kept = [candidate for candidate in candidates if not reasons[candidate]]
        itemsets = Baskets.of(np.arange(len(kept) + 1) * length, np.array(kept).ravel())
        counts = dict(zip(kept, count(itemsets).tolist() if kept else [], strict=True))
        frequent = [candidate for candidate in kept if counts[candidate] >= min_count]
        steps.append(summary(LevelTrace(length, len(candidates), len(candidates) - len(kept), len(frequent))))
        for candidate, reason in reasons.items():
            verdict = "frequent" if candidate in frequent else f"too rare, below {min_count:,}"
            detail = f"{show(candidate)}: " + (f"pruned, since {reason}" if reason else verdict)
            steps.append(Step("candidate", detail, counts.get(candidate)))
        siblings = (list(group) for _, group in groupby(frequent, key=lambda itemset: itemset[:-1]))
        candidates = [(*one, other[-1]) for group in siblings for one, other in combinations(group, 2)]
    return steps
