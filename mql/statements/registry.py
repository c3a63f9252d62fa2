"""Which family owns each rule of the grammar. A family is imported when it is first used."""

from importlib import import_module

from mql.errors import Error
from mql.plan.context import Context, Operator
from mql.plan.declaration import Declaration
from mql.plan.models import Model
from mql.syntax.tree import Command

_FAMILIES = {
    "associations": ("mine_itemsets", "mine_rules", "find_baskets", "find_confounders"),
    "calendars": ("create_calendar",),
    "clusters": ("mine_clusters",),
    "explain": ("explain",),
    "loading": ("load_table", "load_baskets"),
    "models": ("create_model", "predict", "evaluate"),
    "sequences": ("mine_sequences", "load_sequences", "mine_rules", "find_baskets"),
    "similarity": ("find_sequences", "find_subsequences", "create_series", "load_series"),
    "stored": ("show_stored", "drop_stored"),
    "settings": ("set_max_patterns", "reset_max_patterns"),
}
# The family that reads each method of stored model. These names are part of the storage format.
_MODELS = {"kmeans": "clusters", "birch": "clusters", "hierarchical": "clusters", "rules": "associations"}


def model_class(method: str) -> type[Model]:
    if method not in _MODELS:
        raise Error(f"this version of MQL knows no model of the kind {method}", "upgrade MQL")
    return import_module(f"mql.statements.{_MODELS[method]}").MODEL


def declaration(rule: str, is_sequential: bool = False) -> Declaration:
    """Where two families share a rule, SEQUENCE BY chooses the later."""
    family = [family for family, rules in _FAMILIES.items() if rule in rules][-1 if is_sequential else 0]
    declarations: list[Declaration] = import_module(f"mql.statements.{family}").DECLARATIONS
    return next(declared for declared in declarations if declared.rule == rule)


def bind(command: Command, context: Context) -> Operator:
    return declaration(command.name, "sequence_by" in command.clauses).bind(command, context)
