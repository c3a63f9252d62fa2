"""Which family owns each rule of the grammar. A family is imported when it is first used."""

from importlib import import_module

from mql.errors import Error
from mql.plan.context import Context, Operator
from mql.plan.declaration import Declaration
from mql.plan.models import Model
from mql.syntax.tree import Command

_FAMILIES = {
    "associations": ("mine_itemsets", "mine_rules"),
    "calendars": ("create_calendar",),
    "clusters": ("mine_clusters",),
    "explain": ("explain",),
    "loading": ("load_table", "load_baskets"),
    "models": ("create_model", "predict", "evaluate"),
    "similarity": ("find_sequences", "find_subsequences", "create_series", "load_series"),
    "stored": ("show_stored", "drop_stored"),
    "settings": ("set_max_patterns", "reset_max_patterns"),
}
# The family that reads each method of stored model. These names are part of the storage format.
_MODELS = {"kmeans": "clusters", "birch": "clusters", "hierarchical": "clusters"}


def model_class(method: str) -> type[Model]:
    if method not in _MODELS:
        raise Error(f"this version of MQL knows no model of the kind {method}", "upgrade MQL")
    return import_module(f"mql.statements.{_MODELS[method]}").MODEL


def declaration(rule: str) -> Declaration:
    family = next(family for family, rules in _FAMILIES.items() if rule in rules)
    declarations: list[Declaration] = import_module(f"mql.statements.{family}").DECLARATIONS
    return next(declared for declared in declarations if declared.rule == rule)


def bind(command: Command, context: Context) -> Operator:
    return declaration(command.name).bind(command, context)
