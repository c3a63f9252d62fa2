"""SQL rewritten to give, on this connection, what it gave under another connection's settings.

Setting them for the while would change the rest of the statement too, and a sandbox does not allow it.
"""

import re
from collections.abc import Mapping, Sequence
from operator import is_

from mql.data.arrow import from_texts
from mql.data.catalog import Catalog, StoredObject
from mql.data.database import Database
from mql.data.parse_trees import Node, bare_name, walk
from mql.data.query import literal, quoted
from mql.data.rows import Rows
from mql.data.scopes import Scope, function_name, operands, with_operands
from mql.data.types import VARCHAR, Column, SqlType
from mql.errors import Error

# The settings that change an expression's value.
DEFAULTS = {
    "TimeZone": "",
    "Calendar": "gregorian",
    "default_collation": "",
    "integer_division": "false",
    "default_order": "ASC",
    "default_null_order": "NULLS_LAST",
    "ieee_floating_point_ops": "true",
}
# No SQL stands in for these, so the functions that depend on them are refused while they differ.
_USED_BY = {
    "default_order": re.compile(r"(list|array)_(reverse_sort|sort|grade_up)|grade_up"),
    "default_null_order": re.compile(r"(list|array)_(reverse_sort|sort|grade_up)|grade_up"),
    "ieee_floating_point_ops": re.compile("[/%]"),
}
# Nor can the elements of a list be given a collation.
_COMPARES_ELEMENTS = re.compile(r"has_a|sort|grade_up|distinct|unique|intersect|_m(in|ax)$|&&|@")

_ZONED = "timestamp with time zone"
_ZONE_FREE = re.compile(
    r"epoch(_\w+)?|isfinite|isinf|greatest|least|nullif|ifnull|hash|typeof|row|(list|array|struct)_\w+"
)
_FIELDS = re.compile(
    r"(iso)?(year|dow)|millennium|century|decade|quarter|month(name)?|(year)?week|weekofyear|weekday|era|julian|last_day"
    r"|day(name|ofmonth|ofweek|ofyear)?|days_in_month|hour|minute|(milli|micro|nano)?second"
)
_WITHIN_A_DAY = re.compile(r"h(ou)?rs?|h|m|min(ute)?s?|(milli|micro|m|u)?sec(ond)?s?|[mu]?s")
_CLOCKS = {
    **dict.fromkeys(("current_date", "today"), "DATE"),
    **dict.fromkeys(("localtimestamp", "current_localtimestamp"), "TIMESTAMP"),
    **dict.fromkeys(("localtime", "current_localtime"), "TIME"),
}
_HAS_A_ZONE = r"\d:\d\d(\.\d+)?\s*[-+A-Za-z]"


# The part of a model or a calendar that keeps them.
SESSION = "session"


def current_settings(database: Database) -> dict[str, str]:
    (values,) = database.recall(f"SELECT {', '.join(f'current_setting({name!r})::VARCHAR' for name in DEFAULTS)}")
    # Until it is first set, the order is spelt out.
    return {name: "ASC" if value == "ASCENDING" else value for name, value in zip(DEFAULTS, values, strict=True)}


def session_part(database: Database) -> Rows:
    settings, columns = current_settings(database), [Column("name", VARCHAR), Column("value", VARCHAR)]
    return Rows.of(columns, [from_texts(list(settings)), from_texts(list(settings.values()))])


def cast_in_zone(value: str, kind: SqlType, wanted: str, zone: str) -> str:
    """SQL for a value whose cast to the wanted type is then what it would be in the zone."""
    if (kind.id == _ZONED) == (wanted.lower() in ("timestamptz", _ZONED)):
        return value
    local = f"timezone({literal(zone)}, {value})"
    if kind.id == _ZONED and wanted.upper() == "VARCHAR":
        minutes = f"((epoch_us({local}) - epoch_us({value})) // 60000000)"
        hours = f"printf('%s%02d', if({minutes} < 0, '-', '+'), abs({minutes}) // 60)"
        offset = f"{hours} || if({minutes} % 60 = 0, '', printf(':%02d', abs({minutes}) % 60))"
        return f"({local}::VARCHAR || CASE WHEN isfinite({value}) THEN {offset} ELSE '' END)"
    if kind.id == _ZONED:
        return local
    instant = f"timezone({literal(zone)}, {value}::TIMESTAMP)"
    if kind.is_text:
        has_zone = f"regexp_matches({value}::VARCHAR, {literal(_HAS_A_ZONE)})"
        return f"CASE WHEN {has_zone} THEN {value}::TIMESTAMPTZ ELSE {instant} END"
    return instant if kind.is_dated else value


class SettingError(Error):
    """Stored SQL cannot be made to mean here what it meant."""


class Pinning:
    def __init__(self, database: Database, settings: Mapping[str, str], others: Mapping[str, str]) -> None:
        """Expressions are to mean what they do under `settings`, though they will be run under `others`."""
        self._database = database
        self._differing = {name: value for name, value in settings.items() if others.get(name, value) != value}
        self.zone = self._differing.get("TimeZone")
        self._is_gregorian = settings.get("Calendar", "gregorian") == "gregorian"
        self.keeps_collation = "default_collation" in self._differing
        self.is_needed = bool(self._differing) or (bool(settings) and others["integer_division"] == "true")

    @staticmethod
    def of(stored: StoredObject, database: Database) -> "Pinning":
        """An object from a release that kept no settings follows the connection's."""
        if SESSION not in Catalog(database).parts(stored):
            return Pinning(database, {}, {})
        return Pinning(database, dict(database.recall(f"FROM {stored.table(SESSION)}")), current_settings(database))

    def cast(self, value: str, kind: SqlType, wanted: str) -> str:
        """SQL for a value whose cast to the wanted type is then what it was."""
        return cast_in_zone(value, kind, wanted, self.zone) if self.zone else value

    def pinned(self, select_list: str, columns: Sequence[Column]) -> str:
        """Of SQL that DuckDB has spelt. Subqueries are left as they are."""
        if not self.is_needed:
            return select_list
        scope, texts = Scope(self._database, columns), []
        for node in scope.parse(select_list):
            is_column = bare_name(node) in scope.types
            text = quoted(node["column_names"][0]) if is_column else scope.text(scope.bottom_up(node, self._pinned))
            texts.append(f"{text} AS {quoted(node['alias'])}" if node["alias"] else text)
        return ", ".join(texts)

    def _pinned(self, node: Node, scope: Scope) -> Node:
        if node["class"] == "SUBQUERY":
            return node
        for setting, functions in _USED_BY.items():
            if setting in self._differing and functions.fullmatch(function_name(node)):
                raise self._refusal(setting, node, scope)
        if "Calendar" in self._differing or (self.zone and not self._is_gregorian):
            if _InZone(scope, self.zone or "UTC").rewritten(node) is not node:
                raise self._refusal("Calendar" if "Calendar" in self._differing else "TimeZone", node, scope)
        elif self.zone:
            if (in_zone := _InZone(scope, self.zone).rewritten(node)) is None:
                raise self._refusal("TimeZone", node, scope)
            if in_zone is not node:
                return in_zone
        return self._collated(node, scope) if self.keeps_collation else node

    def _collated(self, node: Node, scope: Scope) -> Node:
        """With the default collation on each operand of text, unless some text has a collation of its own."""
        name, parts = function_name(node), operands(node)
        columns = [scope.types.get(column["column_names"][0].lower()) for column in walk(node, "COLUMN_REF")]
        collation = self._differing["default_collation"] or "binary"
        has_own = any(part["collation"].strip('"') != collation for part in walk(node, "COLLATE"))
        if has_own or any(kind and kind.collation for kind in columns) or name in ("struct_pack", "row"):
            return node
        kinds = [kind.sql if (kind := scope.type_of(part)) else "" for part in parts]
        if "VARCHAR[]" in kinds and _COMPARES_ELEMENTS.search(name):
            raise self._refusal("default_collation", node, scope)
        # Beside a date or a number, a constant in quotes is not text.
        is_all_text = all(kind.startswith("VARCHAR") for kind in kinds)
        collated = [
            scope.filled(f"a COLLATE {quoted(collation)}", a=part)
            if kind == "VARCHAR" and (is_all_text or part["class"] != "CONSTANT") and node["class"] != "CAST"
            else part
            for part, kind in zip(parts, kinds, strict=True)
        ]
        return node if node["class"] == "COLLATE" else with_operands(node, collated)

    def _refusal(self, setting: str, node: Node, scope: Scope) -> SettingError:
        made = f"{setting} = {literal(self._differing[setting])}"
        return SettingError(
            f"{scope.text(node)} was stored under {made}, and would mean something else here", f"SET {made}"
        )


class _InZone:
    """One expression, whose operands have been seen to, without the connection's time zone."""

    def __init__(self, scope: Scope, zone: str) -> None:
        self._scope, self._zone = scope, zone

    def rewritten(self, node: Node) -> Node | None:
        """The node itself if no zone matters to it, and None if no SQL gives its value."""
        scope, name = self._scope, function_name(node)
        if (clock := _CLOCKS.get(name or bare_name(node))) and bare_name(node) not in scope.types:
            return self._filled(f"CAST(local(now()) AS {clock})")
        if name == "make_timestamptz" and len(operands(node)) == 6:
            return node | {"children": [*node["children"], scope.filled(literal(self._zone))]}
        if node["class"] == "CAST":
            return self._cast(node)
        parts = operands(node)
        kinds = [scope.type_of(part) for part in parts]
        if not any(kind and _holds_zoned(kind) for kind in kinds):
            return node
        zoned = [kind is not None and kind.id == _ZONED for kind in kinds]
        result = scope.type_of(node)
        if name in ("||", "concat", "concat_ws") and any(zoned):
            texts = [self._as(one, kind, "VARCHAR") for one, kind in zip(parts, kinds, strict=True)]
            return with_operands(node, texts)

        # Beside an instant, DuckDB reads a date or a timestamp as one too.
        instants = [
            self._as(part, kind, "TIMESTAMPTZ") if kind and (kind.is_dated or _is_date_text(part)) else part
            for part, kind in zip(parts, kinds, strict=True)
        ]
        if not name or _ZONE_FREE.fullmatch(name) or not any(zoned) or (name == "timezone" and len(parts) == 2):
            if result and result.is_text and name not in ("", "typeof") and "extract" not in name:
                return None
            return node if all(map(is_, parts, instants)) else with_operands(node, instants)
        is_interval = [kind is not None and kind.id == "interval" for kind in kinds]
        return self._function(node, name, instants, is_interval)

    def _function(self, node: Node, name: str, parts: Sequence[Node], is_interval: Sequence[bool]) -> Node | None:
        if _FIELDS.fullmatch(name):
            return with_operands(node, [self._filled("local(a)", a=parts[0])])
        if name in ("+", "-", "date_add") and any(is_interval):
            moment, step = reversed(parts) if is_interval[0] else parts
            return self._sum(moment, self._filled("-b", b=step) if name == "-" else step)
        if name == "-":
            return self._difference(*parts)
        if name == "age" and len(parts) == 2:
            return self._filled("age(local(a), local(b))", a=parts[0], b=parts[1])
        if name == "time_bucket" and len(parts) == 2:  # Its zone is UTC, unless it is given one.
            return node
        if name == "time_bucket":
            return node if _text_in(parts[2]) is not None and not _is_date_text(parts[2]) else None
        word = next((text for text in map(_text_in, parts) if text is not None), None)
        moments = [part for part in parts if _text_in(part) is None]
        if word is None:
            return None
        if name == "strftime":
            has_zone = re.search("%[zZ]", word)
            return None if has_zone else self._filled(f"strftime(local(a), {literal(word)})", a=moments[0])
        return self._of_part(node, name.replace("_", ""), word.lower(), moments)

    def _of_part(self, node: Node, name: str, part: str, moments: Sequence[Node]) -> Node | None:
        """Hours and less are lengths of time, which a change of the clocks does not alter. Days are the calendar's."""
        unit, is_length, a, b = literal(part), _WITHIN_A_DAY.fullmatch(part), moments[0], moments[-1]
        if part == "epoch" or (name == "datesub" and is_length):
            return node
        if name == "datepart" and not part.startswith("timezone"):
            return self._filled(f"date_part({unit}, local(a))", a=a)
        if name == "datetrunc" and is_length and not part.startswith("h"):
            excess = f"epoch_us(local(a)) - epoch_us(date_trunc({unit}, local(a)))"
            return self._filled(f"CASE WHEN isfinite(a) THEN a - to_microseconds({excess}) ELSE a END", a=a)
        if name == "datetrunc":
            return self._filled(f"instant(date_trunc({unit}, local(a)))", a=a)
        if name == "datediff" and is_length:
            a, b = (self._of_part(node, "datetrunc", part, [moment]) or moment for moment in moments)
            return self._filled(f"date_sub({unit}, a, b)", a=a, b=b)
        return (
            self._filled(f"{name}({unit}, local(a), local(b))", a=a, b=b) if name in ("datediff", "datesub") else None
        )

    def _sum(self, moment: Node, step: Node) -> Node:
        """Months and days move the calendar, and the rest is a length of time. Going back, the rest comes first."""
        months = self._filled("to_months((12 * year(b) + month(b))::INTEGER)", b=step)
        days = self._filled("day(b)", b=step)
        rest = self._filled("b - m - to_days(d::INTEGER)", b=step, m=months, d=days)

        def by_months(start: Node) -> Node:
            moved = "CASE WHEN m = INTERVAL 0 DAY THEN a ELSE instant(local(a) + m) END"
            return self._filled(moved, a=start, m=months)

        forward = self._filled("a + r", a=self._days_later(by_months(moment), days), r=rest)
        back = self._days_later(by_months(self._filled("a + r", a=moment, r=rest)), days)
        is_back = self._filled("m < INTERVAL 0 DAY OR d < 0 OR r < INTERVAL 0 DAY", m=months, d=days, r=rest)
        if any(walk(step, "COLUMN_REF")):
            return self._filled("CASE WHEN test THEN back ELSE forward END", test=is_back, back=back, forward=forward)
        # The SQL for a constant step is much shorter.
        facts = self._filled("(test, m = INTERVAL 0 DAY AND d = 0)", test=is_back, m=months, d=days)
        (((goes_back, is_length),),) = self._scope.database.fetch(f"SELECT {self._scope.text(facts)}")
        return self._filled("a + b", a=moment, b=step) if is_length else back if goes_back else forward

    def _days_later(self, start: Node, days: Node) -> Node:
        """At the same time of day. Of an hour that comes twice, the one that is a whole number of 24 hours away."""
        later, wanted = "(a + to_hours(24 * d))", "(local(a) + to_days(d::INTEGER))"
        return self._filled(
            f"CASE WHEN local({later}) = {wanted} THEN {later} ELSE instant({wanted}) END", a=start, d=days
        )

    def _difference(self, end: Node, start: Node) -> Node:
        """Whole days by the calendar, and then the time that is left."""
        late, early = (self._filled(f"{which}(a, b)", a=end, b=start) for which in ("greatest", "least"))
        days = self._filled("date_sub('day', local(a), local(b))", a=early, b=late)
        reached = self._days_later(early, days)
        size = self._filled(
            "to_days(d::INTEGER) + to_microseconds(epoch_us(b) - epoch_us(a))", d=days, a=reached, b=late
        )
        return self._filled("CASE WHEN a >= b THEN size WHEN a < b THEN -size END", a=end, b=start, size=size)

    def _cast(self, node: Node) -> Node | None:
        given, wanted = self._scope.type_of(node["child"]), self._scope.type_of(node)
        if not (given and wanted) or given.id == "null" or _holds_zoned(given) == _holds_zoned(wanted):
            return node
        if given.children or wanted.children or wanted.sql in ("JSON", "TIME WITH TIME ZONE"):
            return None
        child = self._as(node["child"], given, "TIMESTAMPTZ" if wanted.id == _ZONED else wanted.sql)
        return node | {"child": self._scope.filled("TRY(a)", a=child) if node["try_cast"] else child}

    def _as(self, node: Node, kind: SqlType | None, wanted: str) -> Node:
        if kind and (text := _text_in(node)) is not None and wanted == "TIMESTAMPTZ":
            template = "a::TIMESTAMPTZ" if re.search(_HAS_A_ZONE, text) else "instant(a::TIMESTAMP)"
            return self._filled(template, a=node)
        sql = cast_in_zone("a", kind, wanted, self._zone) if kind else "a"
        return node if sql == "a" else self._scope.filled(sql, a=node)

    def _filled(self, template: str, **parts: Node) -> Node:
        """`local` gives an instant's time on the zone's clocks, and `instant` the reverse."""
        sql = re.sub(r"\b(local|instant)\(", lambda _: f"timezone({literal(self._zone)}, ", template)
        return self._scope.filled(sql, **parts)


def _holds_zoned(kind: SqlType) -> bool:
    return kind.id == _ZONED or any(_holds_zoned(child) for _, child in kind.children)


def _text_in(node: Node) -> str | None:
    """The value of a constant text, such as a variable may have become."""
    if node["class"] == "CAST" and node["cast_type"]["id"] == "VARCHAR":
        return _text_in(node["child"])
    is_text = node["class"] == "CONSTANT" and node["value"]["type"]["id"] == "VARCHAR"
    return node["value"].get("value") if is_text else None


def _is_date_text(node: Node) -> bool:
    return bool(re.match(r"\s*\d{4}-\d", _text_in(node) or ""))
