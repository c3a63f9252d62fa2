"""Cancelling a statement: from another thread, or by Ctrl-C.

A library that does not notice Ctrl-C is called on another thread, so that the caller can still be cancelled.
"""

import ctypes
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, TypeVar

from mql.threads import DaemonPool

_SECONDS_TO_NOTICE = 0.3
# More than any system's struct sigaction takes.
_ACTION_BYTES = 512


class Stop:
    """Queries and loops over batches check it; what tidies up does not.

    It has no lock, since a signal handler would wait for ever on one that its own thread holds.
    """

    def __init__(self) -> None:
        self.is_requested = self.is_noticed = False
        # Ends the running query at once. Ctrl-C also ends a pipe, and what came through it must not pass for the whole.
        self.interrupt_query: Callable[[], None] | None = None
        # Asked at each check, for a timeout or the like.
        self.must_stop: Callable[[], bool] | None = None

    def check_cancelled(self) -> None:
        if (must_stop := self.must_stop) and must_stop():
            self.is_requested = True
        if self.is_requested:
            self.is_noticed = True
            raise CancelledError

    @contextmanager
    def on_ctrl_c(self) -> Iterator[None]:
        """In here Ctrl-C is a request to stop, and KeyboardInterrupt comes at the end, when all is tidy.

        Raised wherever the thread happens to be, it can leave a lock held, a view undropped or a transaction open. So
        that is kept for work that does not notice the request in time.
        """
        stand_in = _StandIn(self)
        try:
            stand_in.step_in()
            yield
        finally:
            stand_in.step_down()


class _StandIn:
    """For the program's own handler of SIGINT, which still decides whether that is an interruption."""

    def __init__(self, stop: Stop) -> None:
        self._stop, self._thread = stop, threading.get_ident()
        self._usual: Any = signal.getsignal(signal.SIGINT)
        # signal.signal drops a handler in native code, such as that of polars, so that is put back each time.
        self._native = ctypes.create_string_buffer(_ACTION_BYTES)
        self._reminder: threading.Timer | None = None
        self._holds = True

    def step_in(self) -> None:
        if not callable(self._usual):
            return
        if sys.platform != "win32":
            ctypes.pythonapi.sigaction(signal.SIGINT, None, self._native)
        with suppress(ValueError):  # Only the main thread gets signals.
            self._set_handler(self)
            if sys.platform != "win32":
                signal.siginterrupt(signal.SIGINT, True)  # Or the wait for a silent pipe might never end.

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._reminder:
            if not self._holds:
                raise KeyboardInterrupt
            return
        try:
            self._usual(number, frame)
        except KeyboardInterrupt:
            if not (self._holds and self._is_in_place()):  # The reminder would reach another handler, or kill.
                raise
            self._stop.is_requested, self._stop.is_noticed = True, False
            self._reminder = threading.Timer(_SECONDS_TO_NOTICE, self._remind)
            self._reminder.daemon = True
            self._reminder.start()
            if self._stop.interrupt_query:
                self._stop.interrupt_query()

    def step_down(self) -> None:
        try:
            self._holds = False
            if self._reminder:
                self._stop.is_requested = False
                self._reminder.cancel()
                self._reminder.join()
                raise KeyboardInterrupt from None
        finally:
            if self._is_in_place():
                self._set_handler(self._usual)

    def _set_handler(self, handler: Any) -> None:
        signal.signal(signal.SIGINT, handler)
        if sys.platform != "win32":
            ctypes.pythonapi.sigaction(signal.SIGINT, self._native, None)

    def _is_in_place(self) -> bool:
        return signal.getsignal(signal.SIGINT) is self

    def _remind(self) -> None:
        self._holds = False
        if self._stop.is_requested and not self._stop.is_noticed:
            if sys.platform != "win32":  # Only a signal to the thread itself ends its system call.
                signal.pthread_kill(self._thread, signal.SIGINT)
            else:
                signal.raise_signal(signal.SIGINT)


Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

TICK = 0.1


def started(work: Callable[[], Outcome]) -> Future[Outcome]:
    """On a thread that is not waited for at exit, since a server may never answer."""
    pool = DaemonPool(1, "mql-call", is_awaited_at_exit=False)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future


def awaited(
    future: Future[Outcome], check_cancelled: Callable[[], None], cancel: Callable[[], None] | None = None
) -> Outcome:
    """`check_cancelled` raises to give up. Without `cancel`, the work then runs to its end unheard."""
    try:
        while not wait([future], timeout=TICK).done:
            check_cancelled()
    finally:
        while cancel and not future.done():  # A cancel that comes before the work has begun is lost.
            with suppress(KeyboardInterrupt):
                cancel()
                wait([future], timeout=0.02)
    return future.result()


def map_in_order(
    work: Callable[[Task], Outcome],
    tasks: Iterable[Task],
    threads: int,
    check_cancelled: Callable[[], None] = lambda: None,
) -> Iterator[Outcome]:
    """The work on each task, done on other threads. They keep only a few tasks ahead, so that little is held."""
    running = deque[Future[Outcome]]()
    with DaemonPool(threads, "mql-map") as pool:
        for task in tasks:
            check_cancelled()
            running.append(pool.submit(work, task))
            if len(running) > threads:
                yield awaited(running.popleft(), check_cancelled)
        while running:
            yield awaited(running.popleft(), check_cancelled)
