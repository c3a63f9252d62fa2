"""The limit on the threads of BLAS ends with its last holder."""

import subprocess
import sys

SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
import numpy
from threadpoolctl import threadpool_info
from mql.kernels.blas import one_blas_thread

before, first, second = threadpool_info(), one_blas_thread(), one_blas_thread()
with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
    one.submit(first.__enter__).result()
    other.submit(second.__enter__).result()
    one.submit(first.__exit__, None, None, None).result()
    other.submit(second.__exit__, None, None, None).result()
    assert threadpool_info() == before
"""


def test_another_thread_lifts_the_limit_than_set_it():
    # In a process of its own, since threadpoolctl remembers which thread has set a limit.
    assert subprocess.run([sys.executable, "-c", SCRIPT], check=False).returncode == 0
