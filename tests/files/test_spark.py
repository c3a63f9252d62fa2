"""A CSV file that Spark reads keeps its codes, as a local one does."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("spark")

COLUMNS = {
    "zip": ("007", "12"),
    "phone": ("+4930123456", "+4930123457"),
    "part": ("1E5", "2"),
    "size": ("1d", "2f"),
    "code": ("250.1", "250.10"),
    "fiscal": ("2010-11", "2011-12"),
    "long": ("40000000000000000001", "40000000000000000002"),
    "price": ("2.5", "1e3"),
    "day": ("2025-04-25", "2025-04-26"),
}


def test_codes_on_spark(db, folder):
    Path("f.csv").write_text("\n".join(map(",".join, [COLUMNS, *zip(*COLUMNS.values(), strict=True)])))
    items = f"[{', '.join(f'{name}::VARCHAR' for name in COLUMNS)}]"
    statement = f"MINE ITEMSETS OF {items} AS items FROM {{}} WITH SUPPORT COUNT 1 HAVING len(items) = 1"
    found = db.execute(statement.format("SPARK('f.csv')")).fetchall()
    assert found == db.execute(statement.format("'f.csv'")).fetchall()
    assert {"007", "1E5", "1d", "250.10", "2010-11", "1000.0"} <= {items[0] for items, *_ in found}
