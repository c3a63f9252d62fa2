"""Which family owns each rule of the grammar. A family is imported when it is first used."""

from collections.abc import Iterable, Sequence
from importlib import import_module

from mql.errors import Error
from mql.plan.context import Context, Operator
from mql.plan.declaration import Declaration
from mql.plan.guides.guide import Guide
from mql.plan.models import Model
from mql.plan.options import Option
from mql.syntax.tree import Command

_FAMILIES = {
    "associations": ("mine_itemsets", "mine_rules", "find_baskets", "find_confounders"),
    "calendars": ("create_calendar",),
    "classifiers": ("mine_model",),
    "clusters": ("mine_clusters",),
    "explain": ("explain",),
    "iceberg": ("mine_iceberg",),
    "loading": ("load_table", "load_baskets"),
    "models": ("create_model", "predict", "evaluate", "show_sql"),
    "plot": ("plot",),
    "screening": ("mine_features", "mine_outliers"),
    "networks": ("mine_network", "load_network", "infer"),
    "sequences": ("mine_sequences", "load_sequences"),
    "similarity": ("find_sequences", "find_subsequences", "create_series", "load_series"),
    "stored": ("show_stored", "drop_stored"),
    "trees": ("mine_tree",),
    "settings": (
        "set_max_patterns",
        "reset_max_patterns",
        "set_escape_formulas",
        "reset_escape_formulas",
        "set_spark",
        "reset_spark",
    ),
}
# Where a clause hands a statement to another family: (rule, clause) to family. The first that fits wins.
_DECIDED_BY_CLAUSE = {
    ("mine_rules", "predicting"): "prediction_rules",
    ("mine_rules", "sequence_by"): "sequences",
    ("find_baskets", "sequence_by"): "sequences",
}
# The family that reads each method of stored model. These names are part of the storage format.
_MODELS = {
    "kmeans": "clusters",
    "birch": "clusters",
    "hierarchical": "clusters",
    "rules": "associations",
    "rule list": "prediction_rules",
    "naive bayes": "classifiers",
    "nearest neighbors": "classifiers",
    "neural network": "classifiers",
    "network": "networks",
    "tree": "trees",
}


def model_class(method: str) -> type[Model]:
    if method not in _MODELS:
        raise Error(f"this version of MQL knows no model of the kind {method}", "upgrade MQL")
    return import_module(f"mql.statements.{_MODELS[method]}").MODEL


def declaration(rule: str, clauses: Iterable[str] = ()) -> Declaration:
    owner = next(family for family, rules in _FAMILIES.items() if rule in rules)
    written = {(rule, clause) for clause in clauses}
    family = next((family for key, family in _DECIDED_BY_CLAUSE.items() if key in written), owner)
    declarations: list[Declaration] = import_module(f"mql.statements.{family}").DECLARATIONS
    return next(declared for declared in declarations if declared.rule == rule)


def options(guide: Guide) -> Sequence[Option]:
    return declaration(guide.rule, [guide.decided_by]).options


def bind(command: Command, context: Context) -> Operator:
    return declaration(command.name, command.clauses).bind(command, context)
