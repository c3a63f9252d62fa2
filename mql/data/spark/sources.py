"""What SPARK('...') names: a table, a path or a query."""

import os
import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from mql.data.spark.calls import Heed, call, run_jobs
from mql.data.spark.session import running
from mql.errors import Error

_QUERY = re.compile(r"(\s|\(|--.*\n)*(select|with|from|values|table)\b[\s(*]", re.I)
_FORMATS = {".parquet": "parquet", ".orc": "orc", ".json": "json", ".jsonl": "json", ".csv": "csv", ".tsv": "csv"}


def open_frame(text: str, admit: Callable[[str], str], heed: Heed) -> Any:
    if (session := running()) is None:
        raise Error("there is no Spark to ask", "first run SET spark = 'spark://host:7077', or 'local[2]'")

    def opened() -> Any:
        suffix = PurePosixPath(text.lower().removesuffix(".gz")).suffix
        if _QUERY.match(text):  # In brackets, nothing but a query can stand.
            return session.sql(f"SELECT * FROM (\n{text.strip().rstrip(';')}\n)")
        if "/" not in text and suffix not in _FORMATS:
            return session.table(text)
        path = admit(text)
        path = path if "://" in path else os.path.abspath(path)
        if os.path.exists(path):  # Spark takes every path as a pattern.
            path = re.sub(r"[\[\]{}*?]", r"\\\g<0>", path)
        if _FORMATS.get(suffix) == "csv":
            return _delimited(session, path, "\t" if suffix == ".tsv" else ",")
        return session.read.load(path, format=_FORMATS.get(suffix, "parquet"), mode="FAILFAST")

    return run_jobs(session, opened, heed)


def without_rows(frame: Any) -> pa.Table:
    return call(lambda: frame.limit(0).toArrow())


def _delimited(session: Any, path: str, delimiter: str) -> Any:
    """With the types that Spark infers, except that codes such as 007 stay text."""
    from pyspark.sql import functions, types

    options = {"header": True, "sep": delimiter, "escape": '"', "mode": "FAILFAST"}
    texts, fields = session.read.csv(path, **options), session.read.csv(path, inferSchema=True, **options).schema.fields
    columns = texts.toDF(*(f"c{at}" for at in range(len(fields))))
    padded = columns.select(*(functions.bool_or(columns[name].rlike("^0[0-9]+$")) for name in columns.columns)).first()
    for field, is_code in zip(fields, padded, strict=True):
        field.dataType = types.StringType() if is_code else field.dataType
    return session.read.csv(path, schema=types.StructType(fields), **options)
