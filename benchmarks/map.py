"""Every statement through every interface, on three sets of tables and with both kinds of label, worst first.

A statement is its spec's example, so a new one joins by itself. The small tables are the demo's, and the large and the
public ones have the same columns. From a stored table to Arrow, a statement stands beside its peer in `PEERS`, or else
beside a floor. Through any other interface it stands beside its own time from table to Arrow, plus what a library
needs to make that one crossing.
"""

import re
import shutil
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa

import mql
from benchmarks import large_demo, public_demo
from benchmarks.map_peers import LARGE_STATEMENTS, PEERS, PUBLIC_STATEMENTS, REASONS, VARIANTS
from benchmarks.timing import best_of, header, is_chosen, row
from mql import demo
from mql.shell.formats import FORMATS, write_result
from mql.statements import registry
from mql.web import results as workbench

# A small statement is allowed this long, so no peer or floor is taken to be quicker.
LEAST_SECONDS = 0.01
MOST_BEHIND = 5
FRAMES = {"pandas": pa.Table.to_pandas, "polars": pl.from_arrow, "Arrow": lambda table: table}


@dataclass
class Cell:
    statement: str
    size: str
    labels: str
    interface: str
    seconds: float
    beside: str
    its_seconds: float

    @property
    def behind(self):
        return self.seconds / max(self.its_seconds, LEAST_SECONDS)

    @property
    def reason(self):
        described = f"{self.statement}, {self.size}, {self.labels}, {self.interface}"
        return next((reason for pattern, reason in REASONS.items() if re.fullmatch(pattern, described)), "")


def run(data):
    cells = []
    sets = {"small": large_demo.small_tables, "large": large_demo.tables}
    for size, tables in (sets | ({"public": partial(public_demo.tables, data)} if data else {})).items():
        for labels in ("text", "numbers"):
            with tempfile.TemporaryDirectory() as folder, mql.connect() as db, duckdb.connect() as plain:
                cells += Setting(db, plain, Path(folder), size, labels, tables()).cells()
    cells.sort(key=lambda cell: -cell.behind)
    header("Statement", "Size", "Labels", "Interface", "MQL (s)", "Beside", "Its time (s)", "Times behind", "Why")
    for cell in cells:
        row(*vars(cell).values(), cell.behind, cell.reason if cell.behind > MOST_BEHIND else "")
    behind = [cell for cell in cells if cell.behind > MOST_BEHIND]
    unexplained = sum(not cell.reason for cell in behind)
    print(f"\n{len(behind)} of {len(cells):,} cells are over {MOST_BEHIND} times behind, {unexplained} with no reason")


def seconds_of(work):
    first, _ = best_of(work, runs=1)
    return min(first, best_of(work, runs=1 if first > 0.3 else 2)[0])


class Setting:
    """The tables of one size and one kind of label: stored, as frames and as files, in MQL and in a plain DuckDB."""

    def __init__(self, db, plain, folder, size, labels, tables):
        self.db, self.plain, self.folder, self.size, self.labels = db, plain, folder, size, labels
        self.samples = large_demo.files(folder) if size == "large" else Path(demo.file_of("lawn")).parent
        if size == "large":
            shutil.copy(Path(demo.file_of("lawn")).with_name("risk.json"), self.samples)
        self.codes = large_demo.codes_for(tables) if labels == "numbers" else {}
        self.tables = {name: large_demo.coded(table, self.codes) for name, table in tables.items()}
        for name, table in self.tables.items():
            for connection in (db, plain):
                connection.register("given", table)
                connection.execute(f"CREATE TABLE {name} AS FROM given")
            db.execute(f"COPY {name} TO $path", {"path": folder / f"{name}.csv"})

    def cells(self):
        for spec in registry.specs():
            if self._is_chosen(spec.title) and not spec.rule.endswith("spark"):
                yield from self._cells_of(spec)
        for title, text in VARIANTS.items():
            if self._is_chosen(title):
                yield from self._cells_of(SimpleNamespace(title=title, example=text, opening=text, is_query=True))

    def _is_chosen(self, title):
        return is_chosen(f"{title}, {self.size}, {self.labels}")

    def _cells_of(self, spec):
        setup, text = self._statements(spec)
        self.db.execute(setup)
        result = self.db.execute(text)
        cell = partial(Cell, spec.title, self.size, self.labels)
        stored = seconds_of(lambda: self.db.execute(text).arrow())
        source = next((name for name in self.tables if re.search(rf"FROM {name}\b", text)), None)
        beside, peer = self._peer(spec, text, source)
        yield cell("table to Arrow", stored, beside, seconds_of(peer))
        for interface, ours, beside, crossing in self._ways_in(text, source) if source else ():
            yield cell(interface, seconds_of(ours), f"itself, and {beside}", stored + seconds_of(crossing))
        if result.is_status or result.plot:
            return
        for interface, ours, beside, crossing in self._ways_out(result):
            yield cell(interface, stored + seconds_of(ours), f"itself, and {beside}", stored + seconds_of(crossing))
        if spec.is_query:
            copy = partial(self.db.execute, f"COPY ({text}) TO $path", {"path": self.folder / "copied.csv"})
            yield cell("COPY", seconds_of(copy), "itself, and DuckDB's COPY", stored + seconds_of(self._copy("csv")))

    def _statements(self, spec):
        """What must run first, and the statement itself. Both can be repeated."""
        text = {"large": LARGE_STATEMENTS, "public": PUBLIC_STATEMENTS}.get(self.size, {}).get(spec.title, spec.example)
        text = re.sub(r"'(\w+)'", lambda word: str(self.codes.get(word[1], word[0])), text)
        text = re.sub(r"\b(CREATE|LOAD) ", r"\1 OR REPLACE ", text).replace("{samples}", str(self.samples))
        # An example writes no file, and so only explains that it would.
        text = re.sub(r"EXPLAIN (COPY .* TO ')", rf"\1{self.folder}/copied_", text)
        statements = [part.strip() for part in text.split(";") if part.strip()]
        at = next(at for at, part in enumerate(statements) if part.startswith(spec.opening.split()[0]))
        return "; ".join(statements[:at]), statements[at]

    def _peer(self, spec, text, source):
        if spec.title in PEERS:
            name, prepare = PEERS[spec.title]
            return name, prepare(self, text)
        if path := re.search(r"FROM '(.*?)'", text):
            return "Python's `split`", lambda: [line.split() for line in Path(path[1]).read_bytes().splitlines()]
        query = f"FROM {source} ORDER BY ALL" if source else "SELECT 1"
        return "DuckDB sorting the source", lambda: self.plain.sql(query).to_arrow_table()

    def _ways_in(self, text, source):
        def reading(place):
            return lambda: self.db.execute(re.sub(rf"(?<=FROM ){source}\b", place, text)).arrow()

        for library, convert in FRAMES.items():
            frame = convert(self.tables[source])

            def ours(frame=frame):
                self.db.register("frame", frame)
                return reading("frame")()

            def crossing(frame=frame):
                self.plain.register("frame", frame)
                return self.plain.sql("FROM frame").to_arrow_table()

            yield f"{library} in", ours, "DuckDB's scan", crossing
        path = f"'{self.folder / source}.csv'"
        yield "file in", reading(path), "DuckDB's reader", lambda: self.plain.sql(f"FROM {path}").to_arrow_table()

    def _ways_out(self, result):
        table = result.arrow()
        self.plain.register("result", table)
        yield "`df()`", result.df, "pyarrow's", lambda: table.to_pandas(types_mapper=pd.ArrowDtype)
        yield "`fetchall()`", result.fetchall, "DuckDB's", lambda: self.plain.sql("FROM result").fetchall()
        for form in FORMATS:

            def printed(form=form):
                with open(self.folder / "printed", "w", encoding="utf-8") as out:
                    write_result(result, out, form, escape_formulas=True)

            yield f"`--format {form}`", printed, "DuckDB's COPY", self._copy("json" if "json" in form else "csv")
        last = len(table.columns)
        yield (
            "workbench, a sorted page",
            lambda: workbench.page(result, workbench.Order(last - 1), 0, 100),
            "DuckDB's top 100",
            lambda: self.plain.sql(f"FROM result ORDER BY {last} LIMIT 100").fetchall(),
        )

    def _copy(self, form):
        return lambda: self.plain.execute(f"COPY result TO '{self.folder}/plain' (FORMAT {form})")
