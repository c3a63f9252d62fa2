import gc
import os
import signal
import threading
from contextlib import contextmanager

import pytest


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
