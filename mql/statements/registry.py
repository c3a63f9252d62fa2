"""Which family owns each rule of the grammar. A family is imported when it is first used."""

from importlib import import_module

from mql.plan.context import Context, Operator
from mql.plan.declaration import Declaration
from mql.syntax.tree import Command

_FAMILIES = {
    "associations": ("mine_itemsets", "mine_rules"),
    "explain": ("explain",),
    "loading": ("load_table", "load_baskets"),
    "settings": ("set_max_patterns", "reset_max_patterns"),
}


def declaration(rule: str) -> Declaration:
    family = next(family for family, rules in _FAMILIES.items() if rule in rules)
    declarations: list[Declaration] = import_module(f"mql.statements.{family}").DECLARATIONS
    return next(declared for declared in declarations if declared.rule == rule)


def bind(command: Command, context: Context) -> Operator:
    return declaration(command.name).bind(command, context)
