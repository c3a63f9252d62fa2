"""From a row of patterns to the statement that finds the baskets behind it."""

from mql.data.query import constant
from mql.errors import SourceText
from mql.result import Result
from mql.statements import registry
from mql.syntax.parser import parse
from mql.syntax.tokens import QUOTED, WORD
from mql.syntax.tree import Command, Sql
from mql.web.requests import Json, RequestError
from mql.web.results import plain
from mql.web.spelling import Speller, with_clause, written_options

_SAME_CLAUSES = ("of", "from", "where", "during", "group_by", "sequence_by", "partition_by")


def pattern_command(result: Result) -> Command | None:
    """The statement that mined the patterns: the whole one, or the only one inside a query."""
    if result.statement is None or result.kind not in ("rules", "itemsets", "pairs", "sequences"):
        return None
    statement = next(parse(SourceText(result.statement.text)))
    command = statement.holes[0] if isinstance(statement, Sql) and len(statement.holes) == 1 else statement
    if not isinstance(command, Command) or not (
        pattern := registry.spec_of(command.name, command.clauses).pattern_columns
    ):
        return None
    # A query may have moved or renamed the partitions' keys.
    has_keys = command is statement or "partition_by" not in command.clauses
    return command if has_keys and set(pattern) <= set(result.columns) else None


def behind(result: Result, place: int, speller: Speller) -> Json:
    """The statement, and the pattern that it matches."""
    command = pattern_command(result)
    if command is None:
        raise RequestError(400, "this result's rows are not mined patterns", "write a FIND BASKETS statement")
    mining, finding = registry.spec_of(command.name, command.clauses), registry.spec_of("find_baskets", command.clauses)
    (row,) = result.rows.slice(place, 1).tuples(for_display=True)
    first, *rest = (row[result.columns.index(name)] or [] for name in mining.pattern_columns)
    pattern = [*first, *(rest if "sequence_by" in command.clauses or not rest else rest[0])]

    lines = [f"FIND BASKETS MATCHING {constant(pattern)}"]
    # FIND BASKETS has no MEASURE, AMONG or FOR, whose columns a default OF passes over.
    readings = [step for step in result.steps if step.name == "baskets"]
    if readings and readings[-1].implied_items:
        lines.append(f"OF {readings[-1].implied_items}")
    lines += [command.clauses[name].span.text for name in _SAME_CLAUSES if name in command.clauses]
    lines += [f"USING {part.span.text}" for part in command.parts("using") if part.tokens[0].key == "HIERARCHY"]
    given = written_options(command, mining)
    lines += with_clause(given[option.name] for option in finding.options if option.name in given)
    if keys := list(zip(result.columns, row, command.parts("partition_by"), strict=False)):
        tests = (f"{speller.name(name)} {'IS' if value is None else '='} {constant(value)}" for name, value, _ in keys)
        lines.append(f"HAVING {' AND '.join(tests)}")
    return {"text": _with_contents(command, lines) + ";", "pattern": plain(pattern)}


def _with_contents(command: Command, lines: list[str]) -> str:
    """FIND BASKETS gives a long source's keys alone. Where plain SQL can say the rest, it lists their items too."""
    source, keys, items, times = map(command.parts, ("from", "group_by", "of", "sequence_by"))
    are_names = all(
        len(part.tokens) == 1 and part.tokens[0].kind in (WORD, QUOTED) for part in (*source, *keys, *items)
    )
    if not (are_names and keys and len(items) == 1) or {"during", "partition_by"} & command.clauses.keys():
        return "\n".join(lines)
    key, item = ", ".join(part.span.text for part in keys), items[0].span.text
    listed = (
        f"list({item} ORDER BY {times[0].span.text}, {item})" if times else f"list(DISTINCT {item} ORDER BY {item})"
    )
    return "\n".join(
        [
            f"SELECT {key}, {listed} AS {'history' if times else 'basket'}",
            f"FROM {source[0].span.text} SEMI JOIN (",
            *(f"  {line}" for line in lines),
            f") AS matching USING ({key})",
            *(f"WHERE {part.span.text}" for part in command.parts("where")),
            f"GROUP BY {key} ORDER BY {key}",
        ]
    )
