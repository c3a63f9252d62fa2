"""The real `mql` on a pseudo-terminal, whose screen is emulated so that a test sees what a person would."""

import os
import re
import sys
import time

import pexpect
import pyte

_PATIENCE = 60


class Terminal:
    def __init__(self, folder, *arguments, columns=100, piped_to=None, **variables):
        self.screen = pyte.Screen(columns, 120)
        self.raw = ""
        environment = os.environ | {"XDG_STATE_HOME": str(folder), "TERM": "xterm", "PYTHONUTF8": "1", "NO_COLOR": ""}
        command = [sys.executable, "-m", "mql", *arguments]
        if piped_to:
            command = ["bash", "-o", "pipefail", "-c", f'"$@" | {piped_to}', "bash", *command]
        self.child = pexpect.spawn(
            command[0],
            command[1:],
            env={name: value for name, value in (environment | variables).items() if name not in ("COLUMNS", "LINES")},
            encoding="utf-8",
            dimensions=(120, columns),
        )
        self.screen.write_process_input = self.child.send  # Answers "where is the cursor?".
        self._stream = pyte.Stream(self.screen)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.close(force=True)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    @property
    def numbers(self):
        """The whole numbers that fill a cell of a result. Times and paths have digits too, and those vary by run."""
        cells = (cell for line in self.text.splitlines() for cell in re.split(" {2,}", line.strip()))
        return [int(cell) for cell in cells if cell.isdecimal()]

    @property
    def line(self):
        """The line that the cursor is on, up to the cursor."""
        cursor = self.screen.cursor
        return "".join(self.screen.buffer[cursor.y][x].data for x in range(cursor.x))

    def until(self, condition):
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.text
            try:
                output = self.child.read_nonblocking(1 << 16, timeout=0.05)
            except pexpect.TIMEOUT:
                continue
            self.raw += output
            self._stream.feed(output)

    def type(self, keys, shows):
        """Wait for `shows`: text anywhere on the screen, or a number in a result."""
        self.child.send(keys)
        self.until(lambda: shows in (self.numbers if isinstance(shows, int) else self.text))

    def ready(self):
        self.until(lambda: self.line == "mql> " and self.screen.display[-1].strip())

    def ask(self, keys, answer):
        self.type(keys + "\r", answer)
        self.ready()

    def exit_code(self):
        self.child.expect(pexpect.EOF, timeout=_PATIENCE)
        return self.child.wait()
