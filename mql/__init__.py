"""MQL, a declarative data-mining query language in which every result is a SQL table."""

from mql.errors import Error
from mql.interpreter import Interpreter, connect, query
from mql.result import Result

__all__ = ["Error", "Interpreter", "Result", "connect", "query"]
