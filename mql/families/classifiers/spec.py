"""MINE MODEL."""

from decimal import Decimal
from functools import partial

from mql.binder.forms import FormDefaults, FormValues, Question, Roles
from mql.binder.options import FLAG, POSITIVE_SHARE, SAMPLE_OPTIONS, SHARE, Option, OptionForm, OptionTokens, whole
from mql.binder.spec import OPTIONS, RESULT_CLAUSES, VARIES, StatementSpec
from mql.data.types import BIGINT, DOUBLE, VARCHAR, Column
from mql.mining.supervised.spec import LABELLED_ROWS, REFUSED_GROUPING

METHODS = ("BOOSTING", "NAIVE BAYES", "NEAREST NEIGHBORS", "NEURAL NETWORK", "LINEAR")

# The result shows the model's parameters, so each method has its own columns.
BOOSTING_COLUMNS = (Column("feature", VARCHAR), Column("importance", DOUBLE))
_SPREAD = (Column("mean", DOUBLE), Column("stddev", DOUBLE))
BAYES_COLUMNS = (
    Column("class", VARIES),
    Column("feature", VARCHAR),
    Column("value", VARCHAR),
    Column("probability", DOUBLE),
    *_SPREAD,
)
NEIGHBOUR_COLUMNS = (Column("feature", VARCHAR), *_SPREAD, Column("k", BIGINT), Column("count", BIGINT))
NETWORK_COLUMNS = (Column("layer", BIGINT), Column("input", VARCHAR), Column("unit", VARCHAR), Column("weight", DOUBLE))
# With more than two classes, `class` comes first.
LINEAR_COLUMNS = (
    *(Column(name, VARCHAR) for name in ("feature", "value")),
    *(Column(name, DOUBLE) for name in ("coefficient", "std_error", "p_value")),
)

_MOST_UNITS = 10_000


def _read_layers(values: OptionTokens) -> tuple[int, ...] | None:
    value = values.take()
    sizes = value if isinstance(value, list | tuple) else [value]
    fit = all(isinstance(size, Decimal | int) and 1 <= size <= _MOST_UNITS and size == int(size) for size in sizes)
    return tuple(map(int, sizes)) if fit else None


_LAYERS = OptionForm(_read_layers, f"{{}} [100] or {{}} [64, 32], each up to {_MOST_UNITS:,}", "list")
_boosting = partial(Option, methods=("BOOSTING",))
_neighbours = partial(Option, methods=("NEAREST NEIGHBORS",))
MODEL_OPTIONS = (
    _boosting("TREES", whole(1, 100_000), "the rounds of boosting, in the place of stopping by rows held out"),
    _boosting("RATE", POSITIVE_SHARE, "the share of each boosted tree's correction that is kept"),
    _boosting("DEPTH", whole(1, 10), "the most splits on the way to a leaf of a boosted tree", 6),
    _neighbours("K", whole(1, 1_000_000), "the number of neighbours", 5),
    _neighbours(
        "NORMALIZE", FLAG, "for neighbours: bring each vector to mean 0 and deviation 1, to compare shapes", False
    ),
    _neighbours(
        "WARP", SHARE, "for neighbours: the band of dynamic time warping, as a share of the vector's length", 0.0
    ),
    Option("LAYERS", _LAYERS, "the hidden layers' sizes", (100,), methods=("NEURAL NETWORK",)),
    *SAMPLE_OPTIONS,
)


def _form(roles: Roles) -> FormValues:
    return {"PREDICTING": roles.target(), "USING": "BOOSTING", "EVALUATE": "5"}


SPECS = (
    StatementSpec(
        "mine_model",
        "boosted trees, a linear model and others",
        ["MINE MODEL", *LABELLED_ROWS, "[USING method]", OPTIONS, *RESULT_CLAUSES],
        "MINE MODEL PREDICTING highrisk FROM insurance USING NAIVE BAYES;",
        "mql.families.classifiers.operator:mine_model",
        options=MODEL_OPTIONS,
        columns=BOOSTING_COLUMNS,
        methods=METHODS,
        method_columns=dict(
            zip(
                METHODS,
                (BOOSTING_COLUMNS, BAYES_COLUMNS, NEIGHBOUR_COLUMNS, NETWORK_COLUMNS, LINEAR_COLUMNS),
                strict=True,
            )
        ),
        refused=REFUSED_GROUPING,
        models={method.lower(): "mql.families.classifiers.model:ClassifierModel" for method in METHODS},
        form=FormDefaults("classifier", "Classifier", _form, ("OF", "K", "LAYERS"), Question.PREDICTS),
        more_examples=[
            "MINE MODEL PREDICTING highrisk FROM insurance;",
            "MINE MODEL PREDICTING salary OF age FROM (SELECT c.* FROM customers c, range(10)) WITH TREES 2;",
            "EVALUATE (MINE MODEL PREDICTING salary FROM customers USING BOOSTING WITH TREES 3) WITH FOLDS 2;",
            "EVALUATE (MINE MODEL PREDICTING salary OF age FROM customers USING NEAREST NEIGHBORS) WITH FOLDS 2;",
            "EVALUATE (MINE MODEL PREDICTING salary OF age::VARCHAR FROM customers USING NEAREST NEIGHBORS) "
            "WITH FOLDS 2;",
            "EVALUATE (MINE MODEL PREDICTING region OF [age, age % 10, age % 7] AS series FROM customers "
            "USING NEAREST NEIGHBORS WITH NORMALIZE WARP 50%) WITH FOLDS 2;",
            "MINE MODEL PREDICTING highrisk FROM insurance USING NEURAL NETWORK WITH LAYERS [4];",
            "MINE MODEL PREDICTING highrisk FROM insurance USING LINEAR;",
        ],
    ),
)
