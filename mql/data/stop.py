"""Asking a statement to end: from another thread, or by Ctrl-C."""

import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from types import FrameType

_SECONDS_TO_HEED = 0.3


class Stop:
    """Slow calls and loops over batches heed it; the quick calls that tidy up do not.

    It has no lock, since a signal handler would wait for ever on one that its own thread holds.
    """

    def __init__(self) -> None:
        self.is_requested = False

    def heed(self) -> None:
        if self.is_requested:
            raise CancelledError

    @contextmanager
    def on_ctrl_c(self) -> Iterator[None]:
        """In here Ctrl-C is a request to stop, and KeyboardInterrupt comes at the end, when all is tidy.

        Raised wherever the thread happens to be, it can leave a lock held, a view undropped or a transaction open. So
        that is kept for work that does not heed the request in time.
        """
        thread, handler = threading.get_ident(), signal.getsignal(signal.SIGINT)
        if not callable(handler):
            yield
            return
        reminder, is_overdue, is_held = None, False, False

        def remind() -> None:
            nonlocal is_overdue
            is_overdue = True
            if self.is_requested:
                _interrupt(thread)

        def hold(number: int, frame: FrameType | None) -> None:
            nonlocal reminder
            if is_overdue:
                raise KeyboardInterrupt
            try:
                handler(number, frame)  # The program's own handler may not want to interrupt at all.
            except KeyboardInterrupt:
                self.is_requested = True
                if not reminder:
                    reminder = threading.Timer(_SECONDS_TO_HEED, remind)
                    reminder.daemon = True
                    reminder.start()

        try:
            with suppress(ValueError):  # Only the main thread gets signals.
                signal.signal(signal.SIGINT, hold)
                is_held = True
            yield
        finally:
            try:
                if reminder:
                    reminder.cancel()
                    reminder.join()
            finally:
                if is_held:
                    signal.signal(signal.SIGINT, handler)
                if reminder:
                    self.is_requested = False
                    raise KeyboardInterrupt from None


def _interrupt(thread: int) -> None:
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(thread, signal.SIGINT)  # Sent to the thread itself, it also ends a system call.
