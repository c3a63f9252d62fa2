"""MINE CLUSTERS, and the models that it makes."""

from mql.kernels.clusters.model import Linkage, Metric
from mql.plan.declaration import Declaration
from mql.plan.options import DISTANCE, Option, choice, whole
from mql.plan.sampling import SAMPLE_OPTIONS
from mql.statements.clusters.mine import MineClusters
from mql.statements.clusters.model import ClusterModel

_OPTIONS = [
    Option("K", whole(1), "the number of clusters"),
    Option("SCALE", choice("STANDARD", "NONE"), "whether to standardise (default STANDARD, but NONE for COSINE)"),
    Option("THRESHOLD", DISTANCE, "BIRCH's first bound on a summary's radius", 0.0),
    Option("MAXCLUSTERS", whole(1, 10_000_000), "the most summaries that BIRCH holds", 10_000),
    Option("LINKAGE", choice(*Linkage.__members__), "how far apart two clusters are, for HIERARCHICAL"),
    Option("DISTANCE", choice(*Metric.__members__), "how far apart two rows are, for HIERARCHICAL", "EUCLIDEAN"),
    *SAMPLE_OPTIONS,
]

DECLARATIONS = [Declaration("mine_clusters", MineClusters, _OPTIONS)]
MODEL = ClusterModel
