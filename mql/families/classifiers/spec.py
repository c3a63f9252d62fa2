"""MINE MODEL."""

from decimal import Decimal

from mql.binder.forms import FormDefaults, FormValues, Roles
from mql.binder.options import SAMPLE_OPTIONS, Option, OptionForm, OptionTokens, whole
from mql.binder.spec import OPTIONS, RESULT_CLAUSES, VARIES, StatementSpec
from mql.data.types import BIGINT, DOUBLE, VARCHAR, Column
from mql.mining.supervised.spec import LABELLED_ROWS, REFUSED_GROUPING

METHODS = ("NAIVE BAYES", "NEAREST NEIGHBORS", "NEURAL NETWORK", "LINEAR")

# The result shows the model's parameters, so each method has its own columns.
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
_OPTIONS = (
    Option("K", whole(1), "the number of neighbours", 5),
    Option("LAYERS", _LAYERS, "the hidden layers' sizes", (100,)),
    *SAMPLE_OPTIONS,
)


def _form(roles: Roles) -> FormValues:
    target = roles.target()
    values: FormValues = {"PREDICTING": target, "USING": "NAIVE BAYES", "EVALUATE": "5"}
    if target and target.is_class:
        return values
    # Its time grows with the square of the rows.
    return values | {"USING": "NEAREST NEIGHBORS", "SAMPLE": "COUNT 10000" if roles.rows > 20_000 else None}


SPECS = (
    StatementSpec(
        "mine_model",
        "linear, naive Bayes, neighbours or neural",
        ["MINE MODEL", *LABELLED_ROWS, "USING method", OPTIONS, *RESULT_CLAUSES],
        "MINE MODEL PREDICTING highrisk FROM insurance USING NAIVE BAYES;",
        "mql.families.classifiers.operator:mine_model",
        options=_OPTIONS,
        methods=METHODS,
        method_columns=dict(
            zip(METHODS, (BAYES_COLUMNS, NEIGHBOUR_COLUMNS, NETWORK_COLUMNS, LINEAR_COLUMNS), strict=True)
        ),
        refused=REFUSED_GROUPING,
        models={method.lower(): "mql.families.classifiers.model:ClassifierModel" for method in METHODS},
        form=FormDefaults("classifier", "Classifier", _form, ("OF",)),
        more_examples=[
            "EVALUATE (MINE MODEL PREDICTING salary OF age FROM customers USING NEAREST NEIGHBORS) WITH FOLDS 2;",
            "EVALUATE (MINE MODEL PREDICTING salary OF age::VARCHAR FROM customers USING NEAREST NEIGHBORS) "
            "WITH FOLDS 2;",
            "MINE MODEL PREDICTING highrisk FROM insurance USING NEURAL NETWORK WITH LAYERS [4];",
            "MINE MODEL PREDICTING highrisk FROM insurance USING LINEAR;",
        ],
    ),
)
