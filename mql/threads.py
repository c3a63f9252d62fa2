"""Worker threads that do not decide when the program ends.

As soon as the main thread returns, Python's own executors refuse new work and are waited for. A statement on another
thread would then fail, or keep the program alive.
"""

import os
import threading
import weakref
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")

_Queue = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
_Futures = set[Future[Any]]
_running = _Futures()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)


class DaemonPool(Executor):
    def __init__(self, size: int, name: str, is_awaited_at_exit: bool = True) -> None:
        self._size, self._name = size, name
        self._running = _running if is_awaited_at_exit else _Futures()
        self._threads = list[threading.Thread]()
        self._queue, self._unfinished = _Queue(), _Futures()
        self._dismiss = weakref.finalize(self, self._queue.put, None)
        self._dismiss.atexit = False  # The program's own exit handlers may still have work for it.

    def submit(
        self, work: Callable[Arguments, Outcome], /, *arguments: Arguments.args, **named: Arguments.kwargs
    ) -> Future[Outcome]:
        if not self._dismiss.alive:
            raise RuntimeError("the pool has been shut down")
        if len(self._threads) < min(len(self._unfinished) + 1, self._size):
            shared = self._queue, self._unfinished, self._running
            thread = threading.Thread(target=_serve, args=shared, name=self._name, daemon=True)
            thread.start()
            self._threads.append(thread)
        future = Future[Outcome]()
        self._unfinished.add(future)
        self._queue.put((future, partial(work, *arguments, **named)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for future in self._unfinished.copy() if cancel_futures else ():
            future.cancel()
        self._dismiss.detach()
        self._queue.put(None)
        for thread in self._threads if wait else ():
            thread.join()


def wait_for_workers(seconds: float) -> None:
    futures.wait(_running.copy(), seconds)


def _serve(queue: _Queue, unfinished: _Futures, running: _Futures) -> None:
    while task := queue.get():
        _perform(*task, unfinished, running)
        del task  # It may hold much memory.
    queue.put(None)  # For the next thread.


def _perform(future: Future[Outcome], work: Callable[[], Outcome], unfinished: _Futures, running: _Futures) -> None:
    if not future.set_running_or_notify_cancel():
        unfinished.discard(future)
        return
    running.add(future)
    try:
        finish = partial(future.set_result, work())
    except BaseException as error:
        finish = partial(future.set_exception, error)
    # First, or the task that follows at once would start another thread.
    unfinished.discard(future)
    running.discard(future)
    finish()
