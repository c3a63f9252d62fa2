"""Rules for the source that import-linter cannot state."""

import ast
import subprocess
import sys
from collections import defaultdict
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


def public_type_names(tree):
    """Classes, and aliases such as `Merge = Callable[...]`. A TypeVar means nothing outside its signatures."""
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            names = [node.name]
        elif isinstance(node, ast.Assign | ast.AnnAssign) and "TypeVar(" not in ast.unparse(node):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = [target.id for target in targets if isinstance(target, ast.Name) and not target.id.isupper()]
        else:
            continue
        yield from (name for name in names if name[0].isupper())


def test_each_public_type_name_has_one_meaning(modules):
    homes = defaultdict(set)
    for module, tree in modules.items():
        for name in public_type_names(tree):
            homes[name].add(module)
    assert homes["Dataset"] == homes["Merge"] == {"mql.execution.dataset"}
    # PEP 249 fixes the names in mql.dbapi.
    assert not {name: found for name, found in homes.items() if len(found - {"mql.dbapi"}) > 1}


def test_the_specs_import_nothing_heavy():
    program = "import sys; from mql.statements import registry; registry.specs(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True)
    assert "mql.families.trees.spec" in loaded.stdout.split()
    assert not {"numba", "pandas", "sklearn"} & set(loaded.stdout.split())


def test_no_family_asks_where_its_rows_lie(modules):
    telling = {"spark_table", "spark_tables", "SparkDataset", "DiskDataset"}
    askers = {
        module
        for module, tree in modules.items()
        for node in ast.walk(tree)
        if {getattr(node, part, None) for part in ("attr", "id", "name")} & telling
    }
    assert "mql.execution.placement" in askers
    assert not {module for module in askers if module.startswith("mql.families.")}


def test_only_the_methods_that_use_scikit_learn_import_it():
    program = "import sys, mql.families.classifiers.operator; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True)
    assert not {"pandas", "sklearn"} & set(loaded.stdout.split())
