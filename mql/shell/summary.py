"""The last line under a result on a terminal: how many, from what, by which method and how fast."""

import re

from mql.result import Result
from mql.shell.readable import noun
from mql.wording import counted, shortened

# The steps that read a statement's input, and what they count.
_INPUTS = {"baskets": "basket", "examples": "example", "points": "point", "variables": "example"}
# The steps that do its work, and the part of their detail that names the method.
_METHODS = {
    "search": r"^\w+(?=:)|[^,]+$",
    "learn": r"[^,]+",
    "cluster": r"\w+",
    "group": r"[^,:]+",
    "network": r"SCORE \w+",
}


def summary(result: Result, shown: int, seconds: float | None) -> str:
    count = counted(len(result), noun(result))
    parts = [f"the first {shown:,} of {count}" if shown < len(result) else count]
    steps = [] if result.columns[:2] == ["step", "detail"] else result.steps
    inputs = [counted(step.rows, _INPUTS[step.name]) for step in steps if step.name in _INPUTS and step.rows]
    if len(inputs) == 1:
        parts[0] += f" from {inputs[0]}"
    methods = (re.search(_METHODS[step.name], step.detail) for step in steps if step.name in _METHODS)
    parts += dict.fromkeys(shortened(method[0].strip(), 40) for method in methods if method)
    return ", ".join(parts + ([] if seconds is None else [duration(seconds)]))


def duration(seconds: float) -> str:
    return f"{max(seconds * 1000, 1):.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"
