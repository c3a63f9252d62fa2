"""A picture's file holds only what it draws or shows on hover."""

import json
import re

import pytest

from mql.charts.page import vega_script
from tests.charts.test_pictures import STATEMENTS, nasty

OTHERS = {
    "leaves": 'FROM (MINE TREE PREDICTING "{1}" OF "{2}" FROM t)',
    "rings": 'MINE CLUSTERS OF "{2}", "{4}", i FROM t WITH K 3',
    "weights": 'MINE MODEL PREDICTING "{1}" OF i FROM t USING NEURAL NETWORK WITH LAYERS [2]',
    "grid": "SELECT i % 6 AS a, (i % 5)::VARCHAR AS b, count(*) FROM t GROUP BY ALL",
}


@pytest.mark.parametrize("statement", (STATEMENTS | OTHERS).values(), ids=list(STATEMENTS | OTHERS))
def test_every_value_is_drawn_or_shown_on_hover(db, statement):
    result = nasty(db, statement + " -- a private remark")
    for view in result.views():
        picture = result.picture(view)
        spec = picture.spec()
        assert set(spec) == {"$schema", "description", "title", "config", "width", "height", "layer"}
        for layer in spec["layer"]:
            # Layers that share their data draw it between them.
            sharing = [other for other in spec["layer"] if other["data"] == layer["data"]]
            used = {channel.get("field") for other in sharing for channel in other["encoding"].values()}
            used |= {"tip"} if layer["mark"].get("tooltip") == {"expr": "datum.tip"} else set()
            assert {field for datum in layer["data"]["values"] for field in datum if datum[field] != ""} <= used
        page = picture.html().replace(vega_script(), "")
        assert [json.loads(data) for data in re.findall('application/json">(.*?)</script>', page)] == [
            json.loads(json.dumps(spec))
        ]
        assert "private" not in page


@pytest.mark.parametrize(
    ("query", "is_on_hover"),
    [
        ("HISTOGRAM OF SELECT i / 7 AS x, secret FROM t", False),
        ("LINES OF SELECT DATE '2020-01-01' + i::INT AS day, i / 7 AS x, secret FROM t", False),
        ("BARS OF SELECT (i % 3)::VARCHAR AS kind, secret FROM t", False),
        ("MINE CLUSTERS OF i, i % 7 AS j FROM t WHERE secret != 'hunter' WITH K 2", False),
        ("EVALUATE (MINE TREE PREDICTING i / 7 OF i FROM t) WITH FOLDS 2", False),
        ("BARS OF SELECT if(i < 25, 'shown' || i, secret) AS name, -i AS x FROM t ORDER BY i", False),
        ("SCATTER OF SELECT if(i < 25, i / 7, NULL) AS x, i, if(i < 25, 'shown', secret) FROM t", False),
        ("SCATTER OF SELECT i / 7 AS x, i, secret FROM t", True),
    ],
)
def test_other_rows_and_columns_stay_behind(db, folder, query, is_on_hover):
    db.execute("CREATE TABLE t AS SELECT i, 'hunter' || i AS secret FROM range(40) r(i)")
    picture = db.execute(f"PLOT {query} TO 'page.html'").plot
    assert ("hunter" in (folder / "page.html").read_text("utf-8").replace(vega_script(), "")) == is_on_hover
    assert ("hunter" in json.dumps(picture.spec())) == is_on_hover
    assert "hunter" not in picture.svg()


@pytest.mark.parametrize(("rows", "texts"), [("(0, 3)", ["-10", "2"]), ("(0, 3), (4, 1)", ["10", "1"])])
def test_reasons_are_drawn_for_one_row_or_as_mean_sizes(db, rows, texts):
    db.execute(
        "CREATE MODEL m AS MINE MODEL PREDICTING VALUE a * 5 + b OF b, a FROM range(5) r(a), range(3) s(b) USING LINEAR"
    )
    picture = db.execute(f"PREDICT FROM (VALUES {rows}) t(a, b) USING m WITH REASONS 2").picture()
    assert picture.title == "Reasons"
    assert [(bar.label, bar.text) for bar in picture._chart.figure.bars] == list(zip("ab", texts, strict=True))
