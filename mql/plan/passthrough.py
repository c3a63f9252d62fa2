"""A statement that is not MQL's own goes to DuckDB."""

from mql.data.failures import SqlSyntaxError, sandbox_refusal
from mql.data.query import Query
from mql.data.rows import Rows
from mql.errors import Error
from mql.plan.context import Context
from mql.plan.embedding import render_statement
from mql.plan.export import find_export
from mql.syntax.tokens import GROUP, key_at
from mql.syntax.tree import Sql
from mql.wording import did_you_mean

_BEYOND_THE_SANDBOX = {"SET", "RESET", "COPY", "EXPORT", "IMPORT", "ATTACH", "INSTALL", "FORCE", "LOAD"}
_COMMON_VERBS = ("MINE", "FIND", "PREDICT", "EVALUATE", "LOAD", "SELECT", "CREATE", "INSERT", "EXPLAIN", "DESCRIBE")
_QUERIES = {"SELECT", "FROM", "VALUES", "TABLE", "PIVOT", "UNPIVOT", "EXECUTE", "CALL", "("}


def checked_sql(statement: Sql, context: Context) -> Query:
    if context.database.sandbox:
        _check_sandbox(statement)
    return render_statement(statement, context)


def run_sql(statement: Sql, context: Context) -> Rows:
    if (
        statement.tokens[0].key == "COPY"
        and not context.database.sandbox
        and (export := find_export(statement, context))
    ):
        return export.run()
    query = checked_sql(statement, context)
    if statement.tokens[0].key in ("COMMIT", "END") and context.database.is_aborted():
        context.note("the transaction had failed, so it was rolled back")
    try:
        return context.database.run(query)
    except Error as error:
        word = error.span.text if error.span else ""
        if isinstance(error, SqlSyntaxError) and error.span and error.span.start == statement.span.start:
            error.hint = did_you_mean(word, _COMMON_VERBS, error.hint)
        elif "does not have a column named" in error.message:  # DuckDB suggests none of a subquery's columns.
            error.hint = did_you_mean(word.rpartition(".")[2], context.workspace.viewed_columns, error.hint)
        raise


def is_status(statement: Sql, rows: Rows) -> bool:
    """Whether the rows are only DuckDB's word that it did as asked."""
    tokens = statement.tokens
    after_ctes = (key_at(tokens, at + 1) for at, token in enumerate(tokens) if token.kind == GROUP)
    verb = (
        tokens[0].key
        if tokens[0].key != "WITH"
        else next((key for key in after_ctes if key not in (",", "AS", "USING")), "")
    )
    returns = verb in _QUERIES or any(token.key == "RETURNING" for token in tokens[-200:])
    return not returns and [column.name for column in rows.columns] in (["Count"], ["Success"])


def _check_sandbox(statement: Sql) -> None:
    """DuckDB's own lock stops nearly everything, but still lets COPY overwrite the open database."""
    tokens = statement.tokens
    for at, token in enumerate(tokens):
        opens = at == 0 or (at == 1 and tokens[0].kind == GROUP)
        prepared = tokens[0].key == "PREPARE" and key_at(tokens, at - 1) == "AS"
        if (opens or prepared) and token.key in _BEYOND_THE_SANDBOX:
            raise sandbox_refusal(token.key, token.span)
