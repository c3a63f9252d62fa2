"""What DuckDB's JSON reader mistakes in the files that MQL writes."""

from mql.data.database import Database
from mql.data.query import quoted


def with_infinities(database: Database, query: str) -> str:
    """A column of nothing but "Infinity" is one of numbers, though DuckDB takes it for dates."""
    dates = [quoted(name) for name, kind in database.describe(query) if kind.id == "date"]
    numbers = [
        f"{name}::VARCHAR::DOUBLE AS {name}"
        for name in dates
        if not database.fetch(f"SELECT 1 FROM ({query}) WHERE isfinite({name}) LIMIT 1")
    ]
    return f"SELECT * REPLACE ({', '.join(numbers)}) FROM ({query})" if numbers else query
