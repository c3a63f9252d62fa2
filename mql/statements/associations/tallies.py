"""Given itemsets against all the baskets, wherever those lie."""

from operator import add

import numpy as np

from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Array, Job
from mql.plan.baskets.data import AllBaskets, BasketData


def count_itemsets(job: Job, data: AllBaskets, itemsets: Baskets) -> Array:
    from mql.kernels.itemsets.matching import tally

    def count(site: Job, some: BasketData) -> Array:
        return tally(site, some.baskets, itemsets, len(some.vocabulary))[0]

    return data.fold(job, "counting patterns", count, add)


def sum_amounts(job: Job, data: AllBaskets, itemsets: Baskets) -> Array:
    """What the rows of each itemset's items carry, in the baskets that hold all of it."""
    from mql.kernels.itemsets.matching import Amounts, tally

    def largest_of(_: Job, some: BasketData) -> float:
        assert some.carried is not None
        return float(np.abs(some.carried[(some.baskets.items >= 0) & np.isfinite(some.carried)]).max(initial=0))

    largest = data.fold(job, "measuring", largest_of, max)

    def parts(site: Job, some: BasketData) -> Array:
        assert some.carried is not None and some.rows is not None
        amounts = Amounts(some.rows, some.carried, largest)
        return tally(site, some.baskets, itemsets, len(some.vocabulary), amounts)[1]

    with np.errstate(invalid="ignore", over="ignore"):
        return data.fold(job, "measuring", parts, add)[:, ::-1].sum(axis=1)
