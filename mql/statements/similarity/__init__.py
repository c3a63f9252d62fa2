"""FIND SEQUENCES and FIND SUBSEQUENCES, and the stored series that they search."""

from mql.plan.declaration import Declaration
from mql.plan.loading import TEXT_OPTIONS
from mql.plan.options import FLAG, SHARE, Option
from mql.plan.sampling import SAMPLE_OPTIONS
from mql.statements.similarity.find import Find
from mql.statements.similarity.store import create_series, load_series

_OPTIONS = [
    Option("NORMALIZE", FLAG, "compare shapes, whatever their level and scale", False),
    Option("WARP", SHARE, "how far time may bend, as a share of the query's length", 0.0),
    *SAMPLE_OPTIONS,
]

DECLARATIONS = [
    Declaration("find_sequences", Find, _OPTIONS),
    Declaration("find_subsequences", Find, _OPTIONS),
    Declaration("create_series", create_series),
    Declaration("load_series", load_series, TEXT_OPTIONS),
]
