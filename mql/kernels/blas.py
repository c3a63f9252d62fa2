"""The threads of BLAS, the library that multiplies matrices. Their number is the whole process's."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# Finding the libraries takes longer than a small product does.
_thread_pools = cache(ThreadpoolController)
_lock, _limit, _holders = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For products on a job's workers, which keep all the threads busy as it is. More could also change the sums.

    Several threads may be inside at once. The first to come sets the limit, and the last to leave lifts it.
    """
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            _release_control()
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()
                _release_control()


def _release_control() -> None:
    """threadpoolctl 3.8 heeds only the thread that first set OpenBLAS's limit, and another may have to lift it."""
    for library in _thread_pools().lib_controllers:
        if release := getattr(library, "clear_controlling_thread", None):
            release()
