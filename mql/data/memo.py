"""Answers about the catalog and the settings, kept for as long as no statement can have changed them.

A query costs DuckDB half a millisecond at the least, and a small statement would otherwise ask a dozen such questions.
Only this process can write to a database that it has open, so counting its own statements is enough.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

Answer = TypeVar("Answer")


class _Changes:
    """The statements that are more than queries, on all connections."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._begun = self._ended = 0

    @contextmanager
    def counting_one(self) -> Iterator[None]:
        with self._lock:
            self._begun += 1
        try:
            yield
        finally:
            with self._lock:
                self._ended += 1

    def version(self) -> int | None:
        """None while one is running."""
        with self._lock:
            return self._begun if self._begun == self._ended else None


_CHANGES = _Changes()


class Memo:
    def __init__(self) -> None:
        self._answers: dict[Hashable, Any] = {}
        self._version: int | None = None
        self._is_in_use = self._has_answered = False

    @contextmanager
    def during_query(self) -> Iterator[None]:
        """For a statement that changes neither the catalog nor a setting, outside any transaction of the user's."""
        if (version := _CHANGES.version()) != self._version:
            self._answers.clear()
        self._version, self._is_in_use, self._has_answered = version, version is not None, False
        try:
            yield
        finally:
            self._is_in_use = False

    @staticmethod
    def during_change() -> AbstractContextManager[None]:
        return _CHANGES.counting_one()

    @property
    def may_have_misled(self) -> bool:
        """Whether another connection has changed something since the last query was given a kept answer."""
        return self._has_answered and _CHANGES.version() != self._version

    def recall(self, question: Hashable, ask: Callable[[], Answer]) -> Answer:
        if not self._is_in_use:
            return ask()
        if question in self._answers:
            self._has_answered = True
        else:
            self._answers[question] = ask()
        return self._answers[question]
