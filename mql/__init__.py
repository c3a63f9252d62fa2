"""MQL, a declarative data-mining query language in which every result is a SQL table."""

from typing import Any

from mql.errors import Error
from mql.interpreter import Interpreter, connect, query
from mql.result import Result

__all__ = ["Error", "Interpreter", "Result", "connect", "query"]


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext mql` calls."""
    from mql.shell.notebook import Notebook

    shell.register_magic_function(Notebook(shell).run, "line_cell", "mql")
