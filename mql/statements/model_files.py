"""COPY MODEL and LOAD MODEL, for every kind of model."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from mql.binder.context import Context, admitted_path
from mql.binder.operator import Action
from mql.binder.options import Options
from mql.data.files.gate import existing_file
from mql.data.files.writing import written_atomically
from mql.data.model_files import MOST_BYTES, ModelFile, damaged, read_model, write_model
from mql.data.pinning import DEFAULTS, SESSION
from mql.data.types import VARCHAR, Column
from mql.errors import Error, coded, located
from mql.mining.checking import are_distinct, require, require_columns
from mql.mining.models import GivenParts, StoredParts, find_model, new_model_name, store_model
from mql.statements import registry
from mql.statements.models import open_model
from mql.syntax.tokens import PARAMETER
from mql.syntax.tree import Command
from mql.wording import without_passwords

# For each byte of a file: its text in Python and in DuckDB, its parse, and the values.
_MEMORY_PER_BYTE = 8
# What reading parts of the wrong shape can end in.
_MISREAD = (ArithmeticError, AssertionError, AttributeError, LookupError, StopIteration, TypeError, ValueError)


@runtime_checkable
class _HasBif(Protocol):
    def bif(self) -> str: ...


def copy_model(command: Command, _: Options, context: Context) -> Action:
    (name,), (file,) = command.parts("name"), command.parts("destination")
    path, stored = admitted_path(file.tokens[0], context), find_model(name, context)
    write = _writer(command, path, context)
    context.step("write", f"the model {stored.name} to {file.span.text}")

    def copy() -> None:
        with located(file.span), written_atomically(path, context.database.files()) as draft:
            write(draft)

    return Action(copy)


def model_text(command: Command, path: str, context: Context) -> str:
    """What COPY MODEL would write to a file of this name."""
    write, draft = _writer(command, path, context), context.workspace.file()
    write(draft)
    return draft.read_bytes().decode()


def _writer(command: Command, path: str, context: Context) -> Callable[[Path], None]:
    (name,), (file,) = command.parts("name"), command.parts("destination")
    stored, suffix = find_model(name, context), Path(path).suffix.lower()
    if "://" in path or suffix not in (".json", ".bif"):
        hint = "end a local path with .json, or for a network .bif; to write its rows, leave MODEL out"
        raise Error("a model is written as JSON or BIF", hint, file.span)

    def write(draft: Path) -> None:
        if suffix == ".json":
            read = StoredParts(stored, context)
            parts = {part: read(part) for part in context.workspace.catalog.parts(stored)}
            size = sum(rows.table.nbytes for rows in parts.values())
            context.job.check_memory(_MEMORY_PER_BYTE * size, "copy the database instead")
            write_model(ModelFile(stored.method, without_passwords(stored.statement), parts), draft)
            return
        model, description = open_model(name, context)
        if not isinstance(model, _HasBif):
            raise Error(f"BIF holds only networks, not {description}", "end the path with .json")
        draft.write_text(model.bif(), encoding="utf-8", newline="\n")

    return write


def load_model(command: Command, _: Options, context: Context) -> Action:
    (file,) = command.parts("path")
    token = file.tokens[0]
    given = context.parameter(token.value, token.span) if token.kind == PARAMETER else None
    # A file's own bytes need no path, so a sandbox takes them.
    source = given if isinstance(given, bytes) else admitted_path(token, context)
    name = new_model_name(command, context)
    step = context.step("load", f"{name} from {file.span.text}")

    def load() -> None:
        with step.timed(), located(file.span), coded("bad_file"):
            model = _checked(_contents(source, context), context)
        store_model(context, name, model.method, model.statement, model.parts)
        context.note(f"loaded a {model.method} model into {name}")

    return Action(load)


def _contents(path: str | bytes, context: Context) -> bytes:
    if isinstance(path, bytes):
        context.job.check_memory(_MEMORY_PER_BYTE * len(path), "load a smaller model")
        return path
    file = existing_file(path)
    try:
        if not file.is_file() or (size := file.stat().st_size) > MOST_BYTES:
            raise Error(f"{path} is not a plain file of at most 1 GiB", "LOAD MODEL reads what COPY MODEL wrote")
        context.job.check_memory(_MEMORY_PER_BYTE * size, "load a smaller model")
        return file.read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}", "check its permissions") from None


def _checked(data: bytes, context: Context) -> ModelFile:
    """Nothing is stored until the model has been read from its parts, and has checked them."""
    try:
        model = read_model(data)
        require("rows" in model.parts, "the parts")
        if (session := model.parts.get(SESSION)) is not None:
            require_columns(session, [Column("name", VARCHAR), Column("value", VARCHAR)], "the settings")
            known = [name in DEFAULTS and bool(re.fullmatch(r"[\w/+.: -]*", value)) for name, value in session.tuples()]
            require(all(known) and are_distinct(session.table["name"]), "the settings")
        with np.errstate(all="ignore"):
            registry.model_class(model.method)(model.method, GivenParts(model.parts), context).check()
    except (*_MISREAD, RecursionError, pa.ArrowException):
        raise damaged("its parts do not fit together") from None
    return model
