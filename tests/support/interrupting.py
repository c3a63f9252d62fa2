import gc
import os
import signal
import threading
from contextlib import contextmanager

import pytest

import mql


@contextmanager
def interrupted():
    """The work inside gets Ctrl-C after half a second, and must end by it."""
    gc.collect()  # Python drops a KeyboardInterrupt that arrives while it runs a finaliser.
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        timer.cancel()


@contextmanager
def cancelled(db):
    """The statement inside is cancelled from another thread, once it has run a while, and must end by it."""
    over = threading.Event()

    def cancel():
        while not over.wait(0.5) and not db.cancel():
            pass

    threading.Thread(target=cancel).start()
    try:
        with pytest.raises(mql.Error, match="was cancelled"):
            yield
    finally:
        over.set()
