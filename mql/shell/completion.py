"""What could be typed at the cursor. Nothing here knows of a terminal."""

from collections.abc import Iterator

from mql.data.schema import Vocabulary
from mql.interpreter import Interpreter
from mql.shell.commands import COMMANDS, find_command
from mql.shell.cursor import Cursor
from mql.shell.names import Names, paths
from mql.shell.offer import Candidate, Offer
from mql.statements import registry
from mql.syntax import unfinished


def complete(interpreter: Interpreter, vocabulary: Vocabulary, text: str, position: int) -> list[Candidate]:
    after = 0
    for start, end in unfinished.command_lines(text):
        if start < position <= end:
            return list(_for_command(interpreter, text[start:position]))
        after = end if end < position else after
    if (cursor := Cursor.at(text[after:], position - after)) is None:
        return []
    typed = cursor.typed
    if typed.startswith("'"):
        found = paths(typed[1:].replace("''", "'")) if _takes_a_path(cursor) else []
        return [Candidate(_path_literal(path, text[position:]), "", len(typed)) for path in found]
    fitting: dict[str, Candidate] = {}
    for name, about, _, is_spare in Offer(cursor, Names(interpreter), vocabulary).candidates():
        if name.lower().lstrip('"').startswith(typed.lower().lstrip('"')):
            fitting.setdefault(name.lower(), Candidate(name, about, len(typed), is_spare))
    return [found for found in fitting.values() if not found.is_spare] or list(fitting.values())


def _takes_a_path(cursor: Cursor) -> bool:
    """Anywhere but after an operator, where a string is a value."""
    return cursor.key() in ("", ",") or cursor.key().isalpha()


def _path_literal(path: str, rest: str) -> str:
    return "'" + path.replace("'", "''") + ("" if path.endswith("/") or rest.startswith("'") else "'")


def _for_command(interpreter: Interpreter, line: str) -> Iterator[Candidate]:
    name, space, typed = line.partition(" ")
    typed, command = typed.lstrip(), find_command(name)
    if not space:
        typed, offered = name, [(alias, known.summary) for known in COMMANDS for alias in known.names]
    elif command is None:
        return
    elif "file" in command.takes:
        offered = [(path, "") for path in paths(typed)]
    elif "statement" in command.takes:
        offered = [(spec.title.lower(), spec.summary) for spec in registry.specs()]
    elif command.takes in ("[table]", "[pattern]"):
        offered = [(table.name, table.kind) for table in Names(interpreter).tables]
    else:
        offered = [(choice, "") for choice in command.choices]
    yield from (Candidate(text, about, len(typed)) for text, about in offered if text.lower().startswith(typed.lower()))
