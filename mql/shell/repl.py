"""The interactive prompt."""

import os
import shutil
import sys
import textwrap
import threading
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import ThreadedCompleter
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from prompt_toolkit.styles import Style

from mql.errors import Error, SourceText
from mql.shell import warm_up
from mql.shell.assistant import Assistant
from mql.shell.commands import find_command, run_typed
from mql.shell.session import Session
from mql.shell.styles import RED, styled
from mql.syntax.tokens import is_complete
from mql.syntax.unfinished import command_lines
from mql.wording import without_passwords


class _History(FileHistory):
    def store_string(self, string: str) -> None:
        with suppress(OSError):  # A full disk is no reason to stop.
            super().store_string(without_passwords(string))


def open_history() -> History:
    try:
        path = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "mql/history"
        path.parent.mkdir(parents=True, exist_ok=True)
        # Statements hold the user's data, so the file is theirs alone.
        os.close(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))
    except (OSError, RuntimeError):
        return InMemoryHistory()
    return _History(path)


_GREETING = "MQL. End a statement with a semicolon. New here? Type .demo, or .help."
_BARE_COMMANDS = ("help", "quit", "exit")
# The terminal's own colours, which suit its background.
_STYLE = {
    "keyword": "ansiblue bold",
    "option": "ansicyan",
    "string": "ansigreen",
    "number": "ansimagenta",
    "parameter": "ansiyellow",
    "comment": "ansibrightblack italic",
    "command": "bold",
}


def converse(session: Session) -> None:
    session.at_prompt = True
    assistant = Assistant(session)
    prompt = _prompt(assistant)
    print(textwrap.fill(_GREETING, shutil.get_terminal_size().columns), file=sys.stderr)
    # Not at once, lest it compete with the first prompt. The list keeps its pipe open.
    compilers = []
    threading.Timer(0.2, lambda: compilers.append(warm_up.start())).start()
    while True:
        try:
            assistant.begin_prompt()
            _answer(session, prompt.prompt())
        except KeyboardInterrupt:
            continue
        except EOFError:
            return


def _prompt(assistant: Assistant) -> PromptSession[str]:
    prompt: PromptSession[str] = PromptSession(
        "mql> ",
        multiline=True,
        prompt_continuation=lambda width, _line, is_wrapped: " " * width if is_wrapped else "...> ",
        key_bindings=_bindings(),
        history=open_history(),
        auto_suggest=AutoSuggestFromHistory(),
        search_ignore_case=True,
        completer=ThreadedCompleter(assistant),
        complete_while_typing=False,
        lexer=assistant,
        bottom_toolbar=assistant.status_line,
        style=Style.from_dict(_STYLE),
        include_default_pygments_style=False,
        tempfile_suffix=".sql",
        # In `mql | tee log`, the pipe gets the results and the terminal the prompt.
        output=None if sys.stdout.isatty() else create_output(always_prefer_tty=True),
    )
    for event in (prompt.default_buffer.on_text_changed, prompt.default_buffer.on_cursor_position_changed):
        event.add_handler(lambda buffer: assistant.follow(buffer, prompt.app))
    return prompt


def _answer(session: Session, text: str) -> None:
    session.begin_answer()
    try:
        run_typed(session, SourceText(f".{_word(text)}" if _word(text) in _BARE_COMMANDS else text))
    except Error as error:
        print(f"{styled('error:', RED, sys.stderr)} {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("\ncancelled", file=sys.stderr)


def _word(text: str) -> str:
    return text.strip().removesuffix(";").lower()


def _is_ready(text: str) -> bool:
    after_commands = max((end for _, end in command_lines(text)), default=0)
    return _word(text) in _BARE_COMMANDS or is_complete(text[after_commands:])


def _asks_to_edit(line: str) -> bool:
    return find_command(_word(line)) is find_command(".edit")


def _edit(buffer: Buffer) -> None:
    """`.edit` on a line of its own means the lines above it, or else the last statement."""
    earlier = (text for text in reversed(buffer.history.get_strings()) if not any(command_lines(text)))
    buffer.text = buffer.text.rpartition("\n")[0] or next(earlier, "")
    buffer.open_in_editor()


def _bindings() -> KeyBindings:
    bindings = KeyBindings()

    @bindings.add("enter", filter=~is_searching)
    def submit_or_continue(event: KeyPressEvent) -> None:
        buffer, menu = event.current_buffer, event.current_buffer.complete_state
        if menu and menu.current_completion and len(menu.completions) > 1:
            buffer.complete_state = None
        elif _asks_to_edit(buffer.document.lines[-1]):
            _edit(buffer)
        elif _is_ready(buffer.text):
            buffer.validate_and_handle()
        else:
            buffer.newline()

    @bindings.add("escape", "enter", filter=~is_searching)
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.newline()

    @bindings.add("c-x", "c-e")
    def open_in_editor(event: KeyPressEvent) -> None:
        event.current_buffer.open_in_editor()

    return bindings
