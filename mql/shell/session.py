"""Run statements for a person: results to stdout; notes and progress to stderr."""

import sys
from collections.abc import Mapping
from typing import Any

from mql.errors import Source
from mql.interpreter import Interpreter
from mql.shell.formats import FORMATS
from mql.shell.progress import showing_progress
from mql.wording import printable


class Session:
    def __init__(self, interpreter: Interpreter, output_format: str, parameters: Mapping[str, Any]) -> None:
        self.interpreter = interpreter
        self.format = output_format
        self.parameters = parameters
        self._has_shown_a_table = False

    def run(self, source: Source, parameters: Mapping[str, Any] | None = None) -> None:
        results = self.interpreter.results(source, parameters or self.parameters)
        while True:
            with showing_progress(self.interpreter, sys.stderr):
                result = next(results, None)
            if result is None:
                return
            for note in result.notes:
                print(f"note: {printable(note)}", file=sys.stderr)
            if not result.is_status:
                if self._has_shown_a_table and not self.format.startswith("json"):
                    print()
                FORMATS[self.format](result, sys.stdout)
                sys.stdout.flush()
                self._has_shown_a_table = True
