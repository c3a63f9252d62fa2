"""The tasks, and the values that each starts from. They are chosen so that the first run shows something."""

from collections.abc import Callable
from typing import NamedTuple

from mql.plan.guides import GUIDES
from mql.plan.guides.guide import Guide
from mql.web.columns import Summary
from mql.web.roles import Roles
from mql.web.spelling import Speller, constant

# By the words of a clause or the name of an option: SQL, or the columns to choose. `VARIANT` is a word of the opening.
Values = dict[str, str | Summary | list[Summary] | None]


class Source(NamedTuple):
    sql: str
    roles: Roles
    speller: Speller


class Task(NamedTuple):
    label: str
    title: str
    start: Callable[[Source], Values]
    # The fields that are in sight from the first, besides those that are needed or have a value.
    main: tuple[str, ...] = ()

    @property
    def guide(self) -> Guide:
        return next(guide for guide in GUIDES if guide.title == self.title)


def _rules(source: Source) -> Values:
    """Without SUPPORT, LIMIT gives the commonest rules, so no threshold has to be guessed."""
    roles = source.roles
    values: Values = {"CONFIDENCE": "20%", "HAVING": "len(rhs) = 1 AND lift > 1", "LIMIT": "100"}
    if roles.lists:
        return values | {"OF": roles.lists[0]}
    if key := roles.basket():
        return values | {"OF": roles.item(key), "GROUP BY": key}
    return values | _traits(roles) | {"VARIANT": "NONREDUNDANT", "CONFIDENCE": "60%"}


def _events(source: Source) -> Values:
    key, time = source.roles.owner(), source.roles.time()
    if key and time and key.type.is_integer and 2 * time.distinct < key.distinct and source.roles.is_basket(key):
        key, time = time, key  # A receipt has no history, but a day's numbered receipts do.
    return {"OF": source.roles.item(key, time), "GROUP BY": key, "SEQUENCE BY": time or "rowid", "LIMIT": "50"}


def _sequences(source: Source) -> Values:
    return _events(source) | {"HAVING": "len(sequence) > 1"}


def _tree(source: Source) -> Values:
    return {"PREDICTING": source.roles.target(), "DEPTH": "3"}


def _classifier(source: Source) -> Values:
    target = source.roles.target()
    values: Values = {"PREDICTING": target, "USING": "NAIVE BAYES", "EVALUATE": "5"}
    if target and target.is_class:
        return values
    # Its time grows with the square of the rows.
    return values | {"USING": "NEAREST NEIGHBORS", "SAMPLE": "COUNT 10000" if source.roles.rows > 20_000 else None}


def _clusters(source: Source) -> Values:
    roles = source.roles
    numbers = [column for column in roles.traits() if column.type.is_number]
    measures = [column for column in numbers if column.distinct > 10]
    return {"OF": measures if len(measures) > 1 else numbers, "K": "4" if roles.rows >= 40 else None}


def _similar(source: Source) -> Values:
    """The first series, or its start, serves as the shape to look for."""
    roles, name = source.roles, source.speller.name
    values: Values = {"VARIANT": "DISTINCT", "NORMALIZE": "NORMALIZE", "LIMIT": "5"}
    for points in (column for column in roles.lists if column.type.element.is_number):
        return values | {"OF": points, "NEAR": f"(SELECT {name(points.name)} FROM {source.sql} LIMIT 1)"}
    time, key = roles.time(), None
    if time and time.distinct < time.filled:  # Either several series share the times, or these are not their order.
        texts = [column for column in roles.columns if column.type.is_text and column.commonest[0][1] <= time.distinct]
        key = next((one for one in texts if time.filled <= one.distinct * time.distinct <= 1.2 * time.filled), None)
        time = time if key else None
    if not (measure := roles.measure(time)):
        return values
    length = min(max(roles.rows // (key.distinct if key else 1) // 8, 3), 48)
    shape = f"list({name(measure.name)} ORDER BY {name(time.name) if time else 'rowid'})[1:{length}]"
    tests = [f"{name(key.name)} = {constant(key.commonest[0][0])}"] if key else []
    tests += [f"{name(measure.name)} IS NOT NULL"] * (measure.filled < roles.rows)
    near = f"(SELECT {shape} FROM {source.sql}{' WHERE ' * bool(tests)}{' AND '.join(tests)})"
    return values | {"NEAR": near, "OF": measure, "GROUP BY": key, "SEQUENCE BY": time or "rowid"}


def _network(source: Source) -> Values:
    return _traits(source.roles)


def _traits(roles: Roles) -> Values:
    """No OF if the statement would leave out the same columns by itself, since quantities are one-hot only then."""
    traits = roles.traits()
    return {"OF": traits if 1 < len(traits) < len(roles.columns) - len(roles.identifiers) else None}


TASKS = {
    "rules": Task("Rules", "MINE RULES", _rules, ("OF", "GROUP BY", "SUPPORT")),
    "sequences": Task("Sequences", "MINE SEQUENCES", _sequences, ("OF", "SUPPORT", "MAXGAP")),
    "next": Task("What follows", "MINE RULES SEQUENCE BY", _events, ("OF", "SUPPORT", "CONFIDENCE", "MAXGAP")),
    "tree": Task("Tree", "MINE TREE", _tree, ("OF", "MINLEAF", "EVALUATE")),
    "classifier": Task("Classifier", "MINE MODEL", _classifier, ("OF",)),
    "clusters": Task("Clusters", "MINE CLUSTERS", _clusters, ("OF", "USING", "K")),
    "similar": Task("Similar series", "FIND SUBSEQUENCES", _similar, ("OF", "GROUP BY", "SEQUENCE BY")),
    "network": Task("Network", "MINE NETWORK", _network, ("OF", "SCORE", "MAXPARENTS")),
}
