"""The interactive prompt."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from mql.errors import Error, Source
from mql.shell.commands import run_typed
from mql.shell.session import Session
from mql.syntax.tokens import is_complete
from mql.wording import without_passwords

_QUIT = {".quit", ".exit", "\\q", "quit", "exit"}
_HELP = {".help", "\\?", "help"}
_GREETING = "MQL. End a statement with a semicolon; .help shows examples, and .quit or Ctrl-D leaves."
_EXAMPLES = """\
Any SQL that DuckDB knows works here, and so do these:

  LOAD TABLE sales FROM 'sales.csv';
  MINE ITEMSETS OF product FROM sales GROUP BY receipt LIMIT 20;
  MINE RULES OF product FROM sales GROUP BY receipt WITH SUPPORT 1% CONFIDENCE 50%;
  EXPLAIN MINE CLOSED ITEMSETS FROM sales GROUP BY receipt WITH SUPPORT COUNT 5;

Ctrl-C cancels a statement, the arrow keys recall earlier ones, and Ctrl-R searches them."""


def converse(session: Session) -> None:
    prompt: PromptSession[str] = PromptSession(
        "mql> ", multiline=True, prompt_continuation="...> ", key_bindings=_bindings(), history=_history()
    )
    session.at_prompt = True
    print(_GREETING, file=sys.stderr)
    while True:
        try:
            text = prompt.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        if _command(text) in _QUIT:
            return
        _answer(session, text)


def _answer(session: Session, text: str) -> None:
    try:
        if _command(text) in _HELP:
            text = ".help"
        run_typed(session, Source(text))
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("\ncancelled", file=sys.stderr)


def _command(text: str) -> str:
    """The shell's own command that the text is, if any."""
    words = text.strip().removesuffix(";").lower()
    return words if words.startswith((".", "\\")) or words in _QUIT | _HELP else ""


def _bindings() -> KeyBindings:
    bindings = KeyBindings()

    @bindings.add("enter", filter=~is_searching)
    def submit_or_continue(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if _command(buffer.text) or is_complete(buffer.text):
            buffer.validate_and_handle()
        else:
            buffer.insert_text("\n")

    return bindings


class _History(FileHistory):
    def store_string(self, string: str) -> None:
        with suppress(OSError):  # A full disk is no reason to stop.
            super().store_string(without_passwords(string))


def _history() -> History:
    try:
        path = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "mql/history"
        path.parent.mkdir(parents=True, exist_ok=True)
        # Statements hold the user's data, so the file is theirs alone.
        os.close(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))
    except (OSError, RuntimeError):
        return InMemoryHistory()
    return _History(path)
