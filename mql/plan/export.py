"""COPY ... TO one file. DuckDB does the writing, except for workbooks; MQL keeps it whole and its JSON valid."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mql.data.arrow import from_numpy
from mql.data.files.writing import for_json, written_aside
from mql.data.query import Query, joined, literal, quoted
from mql.data.rows import Rows
from mql.data.types import BIGINT, Column
from mql.errors import Error, located
from mql.plan.context import Context
from mql.plan.embedding import admitted_path, written_text
from mql.syntax.tokens import Token
from mql.syntax.tree import FilePath, PathUse, Sql

# With these, COPY writes a folder or tells the files' names.
_BEYOND_ONE_FILE = {
    "PARTITION_BY",
    "PER_THREAD_OUTPUT",
    "FILE_SIZE_BYTES",
    "ROW_GROUPS_PER_FILE",
    "WRITE_EMPTY_FILE",
    "RETURN_FILES",
    "RETURN_STATS",
}


@dataclass(frozen=True)
class Export:
    context: Context
    statement: Sql
    # The place of the path among the statement's tokens.
    at: int
    options: Mapping[str, Sequence[Token]]

    def run(self) -> Rows:
        tokens, database = self.statement.tokens, self.context.database
        path = admitted_path(tokens[self.at], self.context)
        suffix = re.sub(r"\.(gz|zst)$", "", path.lower()).rpartition(".")[2]
        kind = self._text("FORMAT", suffix).lower()
        if kind in ("xls", "xlsm", "xlsb", "ods"):
            raise Error(f"MQL does not write .{kind} files", "write an .xlsx file", tokens[self.at].span)
        source, rest = self._sql(tokens[1 : self.at - 1]), self._sql(tokens[self.at + 1 :])
        if kind in ("xlsx", "json", "jsonl", "ndjson") and tokens[1].key != "(":
            listed = tokens[self.at - 2].key == "("
            columns = self._sql(tokens[self.at - 2].children) if listed else "*"
            source = Query("(SELECT ", columns, " FROM ", self._sql(tokens[1 : self.at - 1 - listed]), ")")
        if kind in ("json", "jsonl", "ndjson"):
            source = self._valid_json(source)
            if suffix == "json" and "ARRAY" not in self.options:
                rest = self._with_option("ARRAY true", rest)
        if (
            suffix == "tsv"
            and kind in ("tsv", "csv")
            and not self.options.keys() & {"DELIMITER", "DELIM", "SEP", "SEPARATOR"}
        ):
            rest = self._with_option("DELIMITER '\t'", rest)

        with located(tokens[self.at].span), written_aside(path, database.files()) as aside:
            if kind != "xlsx":
                return database.run("COPY ", source, f" TO {literal(str(aside))} ", rest)
            from mql.data.files.xlsx import MAX_ROWS, write_xlsx

            for name in self.options.keys() - {"FORMAT", "SHEET"}:
                raise Error(
                    f"{name} does not apply to a workbook", "its only option is SHEET", self.options[name][0].span
                )
            names = [column.name for column in database.describe(source)]
            rows = database.run("FROM ", source, f" LIMIT {MAX_ROWS + 1}")
            write_xlsx(
                Rows([Column(name, kind) for name, (_, kind) in zip(names, rows.columns, strict=True)], rows.table),
                aside,
                self._text("SHEET", "") or None,
            )
            return Rows.of([Column("Count", BIGINT)], [from_numpy(np.array([len(rows)]))])

    def _with_option(self, option: str, rest: Query) -> Query:
        if rest.text and not self.options:  # The old form, without brackets, is left as it is.
            return rest
        return Query("(", joined([option, *map(self._sql, self.options.values())]), ")")

    def _valid_json(self, source: Query) -> Query:
        columns = self.context.database.describe("FROM ", source)
        values = (f"{for_json(quoted(name), kind)} AS {quoted(name)}" for name, kind in columns)
        return Query("(SELECT ", joined(values), " FROM ", source, ")")

    def _text(self, option: str, otherwise: str) -> str:
        return written_text(self.options[option][-1], self.context) if option in self.options else otherwise

    def _sql(self, tokens: Sequence[Token]) -> Query:
        return self.context.sql(self.statement.only(tokens)) if tokens else Query()


def find_export(statement: Sql, context: Context) -> Export | None:
    """None for a COPY that is DuckDB's alone: from a file, or to a folder, a device or another machine."""
    tokens = statement.tokens
    target = next(
        (hole.token for hole in statement.holes if isinstance(hole, FilePath) and hole.use == PathUse.WRITE), None
    )
    at = next((at for at, token in enumerate(tokens) if token is target), 0)
    if at < 3:
        return None
    options: dict[str, list[Token]] = {}
    name = ""
    for token in tokens[-1].children:
        if token.key == ",":
            name = ""
        else:
            name = name or token.value.upper()
            options.setdefault(name, []).append(token)
    path = admitted_path(tokens[at], context)
    is_device = path.startswith("/dev/") or (
        os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    )
    return (
        None
        if options.keys() & _BEYOND_ONE_FILE or "://" in path or is_device
        else Export(context, statement, at, options)
    )
