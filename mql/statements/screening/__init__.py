"""A first look at a table: MINE FEATURES and MINE OUTLIERS."""

from mql.plan.declaration import Declaration
from mql.plan.options import DISTANCE, Option, whole
from mql.plan.sampling import SAMPLE_OPTIONS
from mql.statements.screening.features import MineFeatures
from mql.statements.screening.outliers import MineOutliers

_BINS = Option("BINS", whole(2, 1000), "the ranges that a numeric column is cut into", 3)
_THRESHOLD = Option("THRESHOLD", DISTANCE, "the score above which a row is an outlier", 3.5)

DECLARATIONS = [
    Declaration("mine_features", MineFeatures, [_BINS, *SAMPLE_OPTIONS]),
    Declaration("mine_outliers", MineOutliers, [_THRESHOLD, *SAMPLE_OPTIONS]),
]
