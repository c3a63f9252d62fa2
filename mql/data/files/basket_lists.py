"""Baskets that are written as lists, such as `[a, b]`, `['a', 'b']` or `{a,b}`: alone on a line, or in a column."""

import re
from collections.abc import Sequence

from mql.data.files.quoting import QUOTED, unquoted_sql
from mql.data.files.reading import ReadOptions, Report
from mql.data.names import named_like_basket_key
from mql.data.query import literal, quoted
from mql.data.scratch import Scratch
from mql.errors import Error
from mql.wording import listing, shortened

# Python writes a tuple and a frozenset in round brackets too, but so may a remark be, so those must hold quotes.
LIST = r"""(?s)\[.*\]|\{.*\}|(?:frozen)?set\((?:\{.*\})?\)|\(['"].*['"],?\)"""

_INSIDE = r"(?s)^(?:(?:frozen)?set\(\{?(.*?)\}?\)|.(.*).)$"
_ELEMENT = rf"(?s){QUOTED}|[^\s,](?:[^,]*[^\s,])?"
_NO_BARE_WORD = """^(['"]|-?[0-9.]+$|None$|nan$)"""
# numpy leaves out the commas.
_SPACED_NUMBERS = r"\s*-?[0-9]+(?:\s+-?[0-9]+)+\s*"


def is_list(text: str) -> bool:
    """Two in a row, as in `[a],[b]`, are items that have brackets."""
    inside = re.sub(QUOTED, "", text)[1:-1] if text[:1] in "[{" else ""
    return bool(re.fullmatch(LIST, text)) and not re.match(r"[^\[{]*[\]}]", inside)


def item_type(scratch: Scratch, baskets: str) -> str:
    """Of the text in a table's column `items`."""
    fits = "bool_and(regexp_full_match(item, '-?(0|[1-9][0-9]{{0,{}}})'))"
    ((small, large),) = scratch.database.fetch(
        f"SELECT {fits.format(8)}, {fits.format(17)} FROM (SELECT DISTINCT unnest(items) AS item FROM {baskets})"
    )
    return "INTEGER" if small else "BIGINT" if large else "VARCHAR"


def baskets_from_lists(
    scratch: Scratch, table: str, written: Sequence[str], options: ReadOptions, report: Report
) -> str:
    """A query with columns `basket` and `items`, from one with a column of lists. Those named are `written` as text."""
    columns = scratch.database.describe(table)
    lists = list(written) or [name for name, kind in columns if kind.is_list]
    named = [name for name in lists if name.lower() in ("items", "itemset", "itemsets")]
    if len(named or lists) != 1:
        what = f"several columns of lists: {listing(lists)}" if lists else "no column of lists"
        raise Error(f"the file has {what}", "read it with LOAD TABLE, and name the items with OF")
    (chosen,) = named or lists
    others = [name for name, _ in columns if name not in lists]
    keys = others[:1] if options.key else [name for name in others if named_like_basket_key(name)]
    keys = [] if options.key is False else keys or [name for name in others if re.fullmatch(r"column\d+", name)]
    basket = "row_number() OVER ()"
    for key in keys:
        differ = f"SELECT count(DISTINCT {quoted(key)}) = count(*) FROM ({table})"
        if scratch.database.fetch(differ)[0][0]:
            basket = quoted(key)
            report.cautions.append(f"took {key} for the baskets' key (KEY false numbers them instead)")
            break
    if left_out := [name for name, _ in columns if name != chosen and quoted(name) != basket]:
        report.cautions.append(f"read the lists in {chosen}, and left out {listing(left_out)} (LOAD TABLE keeps all)")
    rows = f"SELECT {basket} AS basket, {quoted(chosen)} AS items FROM ({table})"
    return parse_lists(scratch, rows, options) if written else rows


def parse_lists(scratch: Scratch, rows: str, options: ReadOptions) -> str:
    """The query with the text in its column `items` turned into lists."""
    inside = rf"regexp_replace(items, {literal(_INSIDE)}, '\1\2')"
    elements = (
        f"if(regexp_full_match(inside, '{_SPACED_NUMBERS}'), regexp_extract_all(inside, '[-0-9]+'), "
        f"regexp_extract_all(inside, {literal(_ELEMENT)}))"
    )
    stray = f"if(regexp_full_match(items, {literal(LIST)}), NULL, items)"
    table = scratch.table(
        f"SELECT basket, coalesce({elements}, []) AS elements, stray "
        f"FROM (SELECT basket, {inside} AS inside, {stray} AS stray FROM ({rows}))"
    )
    for basket, text in scratch.database.fetch(f"SELECT basket, stray FROM {table} WHERE stray NOTNULL LIMIT 1"):
        raise Error(f"basket {basket} is not a list, as the others are: {shortened(text)}", "write it as [a, b]")
    spell = unquoted_sql(scratch, f"SELECT unnest(elements) AS text FROM {table}")
    # Python quotes all text, so where no other word is bare, these are its words for a missing value.
    bare = f"FROM (SELECT unnest(elements) AS one FROM {table}) WHERE NOT regexp_matches(one, {literal(_NO_BARE_WORD)})"
    absent = "'NULL'" if scratch.database.fetch(f"{bare} LIMIT 1") else "'NULL', 'None', 'nan'"
    items = f"[{spell('one')} FOR one IN elements IF one NOT IN ({absent})]"
    if options.nulls:
        items = f"[item FOR item IN {items} IF item NOT IN ({', '.join(map(literal, options.nulls))})]"
    baskets = scratch.table(f"SELECT basket, {items} AS items FROM {table}")
    return f"SELECT basket, items::{item_type(scratch, baskets)}[] AS items FROM {baskets}"
