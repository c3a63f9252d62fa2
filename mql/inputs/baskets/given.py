"""A pattern that the user wrote, as items of the baskets' type."""

from mql.data.query import Query
from mql.data.rows import Rows
from mql.errors import Error
from mql.inputs.baskets.input import BasketInput
from mql.inputs.baskets.items import as_items
from mql.syntax.tree import Sql


def given_pattern(baskets: BasketInput, written: Sql, nested: bool, example: str) -> Rows:
    """A list of items that the user gave, or a list of such lists: a row for each, for `Vocabulary.codes_of`."""
    context, wanted = baskets.source.context, baskets.item_type
    sql, hint = context.sql(written), f"write it as in {example}"
    kind = given = context.database.describe(context.select("SELECT (", sql, ")"))[0].type
    for _ in range(1 + nested):
        if not kind.is_list:
            raise Error(f"this is {given.sql}, not a list of {'lists of ' * nested}items", hint, written.span)
        kind = kind.element
    if kind.is_list and not wanted.is_list:
        raise Error("a list of lists is a sequence", f"add SEQUENCE BY, or {hint}", written.span)

    lists = Query(" FROM (SELECT unnest((" if nested else " FROM (SELECT ((", sql, ")) AS items)")
    # A cast would round 1.6, and find the baskets of 2.
    same = "= item" if kind.is_number and wanted.is_number else "IS NOT NULL"
    misfits = f"[item FOR item IN items IF (TRY_CAST(item AS {wanted.sql}) {same}) IS NOT TRUE]"
    checks = context.database.fetch(context.select(f"SELECT len(items), {misfits}::VARCHAR[]", lists))
    if not context.dry and not (checks and all(size for size, _ in checks)):
        raise Error("a list of the pattern is empty or NULL", hint, written.span)
    for item in (item for _, items in checks for item in items or ()):
        raise Error(f"{item or 'NULL'} cannot be an item", f"the items are {wanted.sql}", written.span)
    return context.database.run(context.select(f"SELECT {as_items('items', kind, wanted)}", lists))
