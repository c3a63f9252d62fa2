"""The top of a tree, and that as lines of text."""

from collections.abc import Iterator

from mql.plan.scenes import TreeNode, TreeScene
from mql.wording import counted, shortened


def outcome(node: TreeNode) -> str:
    rows = counted(node.rows, "row")
    return rows if node.share is None else f"{node.share:.0%} of {rows}"


def outline(tree: TreeScene, most_lines: int | None) -> Iterator[str]:
    """A line for each node, down to the last level that fits."""
    depth = _levels_that_fit(tree, most_lines) if most_lines else None
    waiting = [(0, 1, tree.target, "")]
    while waiting:
        number, level, line, indent = waiting.pop()
        node = tree.node(number)
        if not node.branches or level == depth:
            yield f"{line}: {shortened(node.prediction)} ({outcome(node)}){' ...' * bool(node.branches)}"
            continue
        yield line
        for (child, test), fork, stem in zip(node.branches[::-1], "`|", " |", strict=True):
            waiting.append((child, level + 1, f"{indent}{fork}-- {shortened(test)}", f"{indent}{stem}   "))


def _levels_that_fit(tree: TreeScene, lines: int) -> int:
    level, levels = [0], 0
    while 0 < len(level) <= lines:
        lines, levels = lines - len(level), levels + 1
        level = [child for number in level for child, _ in tree.node(number).branches]
    return levels
