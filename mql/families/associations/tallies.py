"""Given itemsets against all the baskets, wherever those lie."""

from operator import add

from mql.inputs.baskets.data import AllBaskets, BasketData
from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Array, Job


def count_itemsets(job: Job, data: AllBaskets, itemsets: Baskets) -> Array:
    from mql.kernels.itemsets.matching import count

    return data.fold(
        job, "counting patterns", lambda site, some: count(site, some.baskets, itemsets, len(some.vocabulary)), add
    )


def sum_amounts(job: Job, data: AllBaskets, itemsets: Baskets) -> Array:
    """What the rows of each itemset's items carry, in the baskets that hold all of it."""
    from mql.kernels.itemsets.matching import Amounts, Worth, worth

    def measure(site: Job, some: BasketData) -> Worth:
        assert some.carried is not None and some.rows is not None
        return worth(site, some.baskets, itemsets, len(some.vocabulary), Amounts(some.rows, some.carried))

    return data.fold(job, "measuring", measure, Worth.merged).totals()
