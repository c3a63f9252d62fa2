"""Earlier statements, kept from one run to the next."""

import os
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import FileHistory, History, InMemoryHistory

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
