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
    """The statement inside is cancelled from another thread after half a second, and must end by it."""
    timer = threading.Timer(0.5, db.cancel)
    timer.start()
    try:
        with pytest.raises(mql.Error, match="was cancelled"):
            yield
    finally:
        timer.cancel()
