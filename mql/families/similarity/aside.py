"""Series that do not fit in memory, on this machine's disk: many to a shard, or one in many pieces."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.spill import Extent, Spill
from mql.execution.dataset import block_capacity
from mql.families.similarity.layout import Layout
from mql.wording import counted

# The working memory for a byte of series, most of which is for matches that tie.
GROWTH = 6


class Stretch(NamedTuple):
    """Whole series. If it has several extents, it is one series that is too long for a shard."""

    extents: list[Extent]
    sizes: list[int]


class Aside:
    """The series keep their order."""

    def __init__(self, workspace: Workspace, layout: Layout, tables: Iterable[pa.Table]) -> None:
        self._spill = workspace.enter_context(closing(Spill(workspace.database.spill_folder())))
        self.stretches: list[Stretch] = []
        for table in _cut(layout, tables, block_capacity(workspace.job) / GROWTH):
            if len(layout.firsts(table.slice(0, 1))):
                self.stretches.append(Stretch([], []))
            self.stretches[-1].extents.append(self._spill.write(table))
            self.stretches[-1].sizes.append(len(table))

    def read(self, stretch: Stretch) -> pa.Table:
        return self._spill.read(stretch.extents)

    def piece(self, stretch: Stretch, number: int, overlap: int) -> pa.Table:
        """One extent, and so many rows of those that follow."""
        end, length = number + 1, stretch.sizes[number] + overlap
        while end < len(stretch.sizes) and sum(stretch.sizes[number:end]) < length:
            end += 1
        return self._spill.read(stretch.extents[number:end]).slice(0, length)

    @property
    def description(self) -> str:
        return f"in {counted(sum(len(stretch.sizes) for stretch in self.stretches), 'shard')} on disk"


def _cut(layout: Layout, tables: Iterable[pa.Table], most_bytes: float) -> Iterator[pa.Table]:
    """Tables of about so many bytes. Each holds whole series, or else only a part of one."""
    rest = None
    for table in tables:
        rest = table if rest is None else pa.concat_tables([rest, table])
        while len(rest) > 1 and rest.nbytes > most_bytes:
            fitting = max(int(len(rest) * most_bytes / rest.nbytes), 1)
            firsts = layout.firsts(rest.slice(0, fitting + 1))
            end = firsts[-1] if len(firsts) > 1 and firsts[0] == 0 else min(firsts[firsts > 0], default=fitting)
            yield rest.slice(0, end)
            rest = rest.slice(end)
    if rest is not None:
        end = min(layout.firsts(rest)[:1], default=len(rest))
        yield from filter(len, (rest.slice(0, end), rest.slice(end)))
