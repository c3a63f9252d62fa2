"""A library that does not notice Ctrl-C is called on another thread, so that the caller can still be cancelled."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeVar

Outcome = TypeVar("Outcome")

TICK = 0.1


def started(work: Callable[[], Outcome]) -> Future[Outcome]:
    """On a daemon thread, since an executor's would keep the process waiting for a server that does not answer."""
    future = Future[Outcome]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="mql-call", daemon=True).start()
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
