"""Rules for the source that import-linter cannot state."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.conftest import ROOT


@pytest.fixture(scope="module")
def modules():
    """The syntax tree of each module, by its name."""
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
        for path in (ROOT / "mql").rglob("*.py")
    }


def imported_by(tree, modules):
    """Wherever the import stands, be it in a function or under TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in modules else node.module


def test_no_modules_import_each_other_in_a_cycle(modules):
    imports = {name: set(imported_by(tree, modules)) & set(modules) for name, tree in modules.items()}
    assert "mql.interpreter" in imports["mql"]
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_the_specs_import_nothing_heavy():
    program = "import sys; from mql.statements import registry; registry.specs(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True)
    assert "mql.families.trees.spec" in loaded.stdout.split()
    assert not {"numba", "pandas", "sklearn"} & set(loaded.stdout.split())
