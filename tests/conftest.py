import re
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import mql
from mql.shell import cli

pytest_plugins = ["tests.support.browser", "tests.support.scale", "tests.support.workbench"]

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"

# These tests are marked `slow`. They compile every variant of the kernels, start browsers and processes, or try every
# statement in many ways.
_SLOW = re.compile(
    r"(families|web|charts|shell|execution)/|files/test_(types|text|databases|spark)"
    r"|contract/test_(specs|awkward_data|distances|fuzz|strain|mishaps|limits|guest|small_partitions|table_references"
    r"|first_tries|model_settings|shared_clauses|identifiers|docs|cancelling|streamed_predictions)"
)

_shared = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", derandomize=True, max_examples=30, **_shared)
settings.register_profile("thorough", max_examples=300, **_shared)
settings.load_profile("seeded")


def pytest_configure():
    # A shell starts a background job with Ctrl-C ignored, and the tests that send one would then wait for ever.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--rewrite", action="store_true", help="write actual output into golden scripts and docs")
    parser.addoption("--whole-grid", action="store_true", help="try every statement on all the awkward data")
    parser.addoption("--fuzz", type=float, metavar="MINUTES", help="fuzz each parser for this long")
    parser.addoption("--fuzz-data", action="append", default=[], metavar="FOLDER", help="real files for fuzzing")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _SLOW.match(item.nodeid.removeprefix("tests/")):
            item.add_marker("slow")


@pytest.fixture
def db():
    with mql.connect() as interpreter:
        yield interpreter


@pytest.fixture
def shop(db):
    db.execute("LOAD TABLE Purchases FROM $path", {"path": EXAMPLES / "data/purchases.csv"})
    return db


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def shell(capsys):
    def run(*arguments):
        try:
            code = cli.run(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
        return (code, *capsys.readouterr())

    return run
