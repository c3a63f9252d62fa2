"""LOAD TABLE and LOAD BASKETS."""

from functools import partial

from mql.data.files.tables import baskets_query, table_query
from mql.plan.declaration import Declaration
from mql.plan.loading import BASKET_OPTIONS, TABLE_OPTIONS, load_table

DECLARATIONS = [
    Declaration("load_table", partial(load_table, table_query), TABLE_OPTIONS),
    Declaration("load_baskets", partial(load_table, baskets_query), BASKET_OPTIONS),
]
