"""A suite of contests, each between one of MQL's jobs and a peer that does the same, with a target for the ratio."""

import mql
from benchmarks.timing import best_of, header, is_chosen, row


class Contests:
    def __init__(self):
        self.entries = []

    def add(self, name, peer, target, *arguments):
        """Decorates a function of a new database, the data folder and the arguments. It gives both jobs, MQL's first."""

        def register(prepare):
            self.entries.insert(self._place(prepare), (name, peer, target, prepare, arguments))
            return prepare

        return register

    def _place(self, prepare):
        """Stacked decorators run from the bottom up, and are to be listed from the top down."""
        return next((at for at, entry in enumerate(self.entries) if entry[3] is prepare), len(self.entries))

    def run(self, data):
        if not data:
            print("This suite needs the public data.")
            return
        header("Workload", "MQL (s)", "Beside", "Its time (s)", "Ratio", "Target")
        for name, peer, target, prepare, arguments in self.entries:
            if is_chosen(name):
                with mql.connect() as db:
                    ours, theirs = map(warm_time, prepare(db, data, *arguments))
                row(name, ours, peer, theirs, theirs / ours, f"{target:g}")


def warm_time(work):
    """The best of three runs after a first, or of many more if the work is brief."""
    first, _ = best_of(work, runs=1)
    return best_of(work, runs=3 if first > 0.1 else 20)[0]


def arrow_of(db, text, parameters=None):
    return lambda: db.execute(text, parameters).arrow()


def store(db, name, frame):
    db.register("given", frame)
    db.execute(f"CREATE OR REPLACE TABLE {name} AS FROM given")


def agree(ours, theirs):
    """Both jobs, once they have been seen to find as many results."""
    if (own := len(ours())) != (other := len(theirs())):
        raise SystemExit(f"MQL found {own:,} results, and its peer found {other:,}")
    return ours, theirs
