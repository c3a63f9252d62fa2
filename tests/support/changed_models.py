"""Seeded changes to every part of a model's file."""

import copy
import random

from hypothesis import settings

_NUMBERS = [-1, 0, 1, 2, 1000, 2**31, 2**32 + 1, None]
_DOUBLES = [*_NUMBERS, 0.5, 1e308, "NaN", "Infinity"]
_SQL_COLUMNS = ("select_list", "target", "sql", "portable_sql", "condition")


def mutations(document):
    """Words for each change, the changed file, and whether it has to be refused. The thorough profile makes more."""
    seeded = settings.default.derandomize
    draw = random.Random(0 if seeded else None)
    for at, part in enumerate(document["parts"]):
        for place, column in enumerate(part["columns"]):
            if column["name"] in _SQL_COLUMNS and column["values"]:
                changed = copy.deepcopy(document)
                changed["parts"][at]["columns"][place]["values"][-1] = "(FROM 'secret.csv') AS x"
                yield f"a subquery in {part['name']}.{column['name']}", changed, True
        for _ in range(1 if seeded else 10 + 5 * len(part["columns"])):
            changed = copy.deepcopy(document)
            yield f"{part['name']}: {_change(changed['parts'], at, draw)}", changed, False


def _change(parts, at, draw):
    columns = parts[at]["columns"]
    column, kind = draw.choice(columns), draw.random()
    if kind < 0.04:
        del parts[at]
        return "left out"
    if kind < 0.08:
        columns.remove(column)
        return f"without {column['name']}"
    if kind < 0.14:
        column["type"] = draw.choice(["VARCHAR", "DOUBLE", "BIGINT", "DOUBLE[]"])
        return f"{column['name']} as {column['type']}"
    if kind < 0.3 or not column["values"]:
        rows = draw.choice([lambda own: own[1:], lambda own: own + own[-1:], lambda own: [], lambda own: own[::-1]])
        for each in columns:
            each["values"] = rows(each["values"])
        return f"{len(column['values'])} other rows"
    values, row = column["values"], draw.randrange(len(column["values"]))
    if isinstance(values[row], list) and values[row] and draw.random() < 0.7:
        values, row = values[row], draw.randrange(len(values[row]))
    if isinstance(values[row], list):
        values[row] = draw.choice([None, [], values[row][1:], values[row] * 2, [*values[row], 1000]])
    elif column["type"].startswith("VARCHAR"):
        values[row] = draw.choice([None, "", "x'\"", values[0]])
    else:
        values[row] = draw.choice(_DOUBLES if column["type"].startswith("DOUBLE") else _NUMBERS)
    return f"{values[row]!r:.60} in {column['name']}"
