"""Timing, and tables of what was timed."""

import re
import subprocess
import sys
import time

# What --match and --against have asked for.
chosen, against = "", None


def is_chosen(name):
    return bool(re.search(chosen, name, re.IGNORECASE))


def best_of(work, runs=3):
    """The shortest time of so many runs, and what the last one returned."""
    times = []
    for _ in range(runs):
        outcome = None  # Frees the last result, so that each run starts alike.
        start = time.perf_counter()
        outcome = work()
        times.append(time.perf_counter() - start)
    return min(times), outcome


def statement(db, text, parameters=None):
    """The best time of a warm statement, from the database to an Arrow table, and that table."""
    db.execute(text, parameters)
    return best_of(lambda: db.execute(text, parameters).arrow())


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    texts = (
        f"{cell:.3g}" if isinstance(cell, float) else f"{cell:,}" if isinstance(cell, int) else cell for cell in cells
    )
    print(f"| {' | '.join(texts)} |", flush=True)


def race_header():
    header("Workload", "Results", "MQL (s)", "Fastest peer", "Its time (s)", "Ratio", "Other peers (s)")


def race(name, seconds, results, peers, runs=3):
    """Time each peer, which returns its number of results, and print how MQL compares. Returns the ratio."""
    times = {}
    for peer, work in peers.items():
        times[peer], found = best_of(work, runs)
        if found != results:
            raise SystemExit(f"{name}: MQL found {results:,} results, and {peer} found {found:,}")
    fastest = min(times, key=times.get)
    others = ", ".join(f"{peer} {time:.3g}" for peer, time in times.items() if peer != fastest)
    row(name, results, seconds, fastest, times[fastest], times[fastest] / seconds, others)
    return times[fastest] / seconds


def in_new_process(setup, text):
    """A warm statement's best time, and the peak memory in MB of a process that has run it once (Linux)."""
    program = (
        "import sys, mql\n"
        "from benchmarks.timing import statement\n"
        "db = mql.connect()\n"
        "db.execute(sys.argv[1])\n"
        "db.execute(sys.argv[2])\n"
        "peak = next(line for line in open('/proc/self/status') if line.startswith('VmHWM'))\n"
        "print(statement(db, sys.argv[2])[0], int(peak.split()[1]) * 1024 / 1e6)"
    )
    output = subprocess.run([sys.executable, "-c", program, setup, text], check=True, stdout=subprocess.PIPE).stdout
    return tuple(map(float, output.split()))
