"""MINE ICEBERG."""

from mql.plan.declaration import Declaration
from mql.plan.sampling import SAMPLE_OPTIONS
from mql.statements.iceberg.mine import MineIceberg

DECLARATIONS = [Declaration("mine_iceberg", MineIceberg, SAMPLE_OPTIONS)]
