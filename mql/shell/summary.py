"""The last line under a result on a terminal: how many, from what, by which method and how fast."""

from mql.result import Result
from mql.shell.readable import noun
from mql.wording import counted, shortened


def summary(result: Result, shown: int, seconds: float | None) -> str:
    count = counted(len(result), noun(result))
    parts = [f"the first {shown:,} of {count}" if shown < len(result) else count]
    steps = [] if result.columns[:2] == ["step", "detail"] else result.steps
    inputs = [counted(step.rows, step.unit) for step in steps if step.unit and step.rows]
    if len(inputs) == 1:
        parts[0] += f" from {inputs[0]}"
    parts += dict.fromkeys(shortened(step.method, 40) for step in steps if step.method)
    return ", ".join(parts + ([] if seconds is None else [duration(seconds)]))


def duration(seconds: float) -> str:
    return f"{max(seconds * 1000, 1):.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"
