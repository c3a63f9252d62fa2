"""Each file in golden/ is statements, each followed by its output in lines that begin with `>`.

After a wanted change, `pytest --rewrite` writes the new output into the files, for the diff to show.
"""

import re
import shutil

import pytest

from tests.conftest import EXAMPLES, ROOT
from tests.support.golden_scripts import transcript

SCRIPTS = sorted((ROOT / "tests/golden").glob("*.txt"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_script(script, db, folder, request):
    shutil.copytree(EXAMPLES / "data", folder, dirs_exist_ok=True)
    expected = script.read_text("utf-8")
    blocks = []
    for block in expected.strip().split("\n\n"):
        statement = re.sub(r"\n>.*", "", block)
        output = transcript(db, statement).replace(str(folder), "FOLDER")
        blocks.append("\n".join([statement, *(f"> {line}".rstrip() for line in output.splitlines())]))
    actual = "\n\n".join(blocks) + "\n"
    if request.config.getoption("--rewrite"):
        script.write_text(actual, "utf-8")
    else:
        assert actual == expected
