"""Each limit of docs/limits.md that concerns text: up to it the input is read, and past it refused."""

from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import mql
from mql.data.arrow import list_array, whole
from mql.data.files.text import MAX_LINE
from mql.data.spill import Spill
from mql.errors import SourceText
from mql.families.associations.search import ItemsetSearch
from mql.inputs.baskets import gathering
from mql.syntax import tokens
from mql.syntax.parser import MAX_CTES, MAX_DEPTH, parse
from tests.support.scale import little_capacity

MINE = "MINE ITEMSETS FROM Purchases GROUP BY transid WITH SUPPORT 1"


def nested(outer, times, core):
    return outer.replace("@", nested(outer, times - 1, core)) if times else core


@pytest.mark.parametrize(
    "outer", ["MINE ITEMSETS OF items FROM (@) WITH SUPPORT 1", f"{MINE} HAVING EXISTS (@)", "WITH a AS (@) FROM a"]
)
def test_statements_nest_up_to_the_limit(shop, outer):
    brackets = tokens.MAX_NESTING - MAX_DEPTH
    assert len(shop.execute(nested(outer, MAX_DEPTH - 1, nested("FROM (@)", brackets, MINE)))) == 1
    with pytest.raises(mql.Error, match="nest more than 20 deep"):
        shop.execute(nested(outer, MAX_DEPTH, MINE))


@pytest.mark.parametrize("opening", ["PLOT ", "CREATE MODEL m AS ", "WITH a AS (SELECT 1) "])
def test_nesting_without_brackets_is_limited_too(db, opening):
    with pytest.raises(mql.Error, match="nest more than 20 deep"):
        db.execute(opening * 500 + MINE)


def test_brackets_nest_up_to_the_limit(db):
    assert db.execute("SELECT " + "(" * 100 + "1" + ")" * 100).fetchall() == [(1,)]
    with pytest.raises(mql.Error, match="brackets nest more than 100 deep"):
        db.execute("SELECT " + "(" * 101 + "1" + ")" * 101)


def test_a_chain_of_ctes_up_to_the_limit(shop):
    def chain(length):
        links = "".join(f", c{at} AS (FROM c{at - 1})" for at in range(2, length + 1))
        return f"WITH c1 AS (FROM Purchases){links} {MINE.replace('Purchases', f'c{length}')}"

    assert shop.execute(chain(30)).fetchall() == shop.execute(MINE).fetchall()
    assert len(next(parse(SourceText(chain(MAX_CTES)))).holes[0].ctes) == MAX_CTES
    with pytest.raises(mql.Error, match="more than 1,000 queries"):
        shop.execute(chain(MAX_CTES + 1))


def test_the_length_of_a_statement_is_limited_but_not_that_of_a_script(db, monkeypatch):
    monkeypatch.setattr(tokens, "MAX_TOKENS", 4)
    monkeypatch.setattr(tokens, "MAX_CHARACTERS", 12)
    assert db.execute("SELECT 1 + 2; SELECT 'abc'  ;" * 3).fetchall() == [("abc",)]
    for statement, words in [("SELECT 1+-2", "4 words, values and signs"), ("SELECT 'abcd'", "12 characters")]:
        with pytest.raises(mql.Error, match=words) as raised:
            db.execute(f"SELECT 1;\n{statement}")
        assert (raised.value.line, raised.value.column) == (2, 1)


@pytest.mark.parametrize("rest", [" + 0" * 200, " + 0" * 900, f" + 0 * {'9' * 50}::DOUBLE"], ids=len)
def test_an_expression_that_cannot_be_looked_into_still_filters_but_is_not_kept(shop, rest):
    assert shop.execute(f"{MINE} HAVING count > 4{rest}").fetchall() == []
    with pytest.raises(mql.Error, match="cannot keep an expression"):
        shop.execute(f"CREATE MODEL m AS MINE CLUSTERS OF qty{rest} AS x FROM Purchases WITH K 2")


def test_an_error_quotes_only_the_start_of_a_long_word(shop):
    with pytest.raises(mql.Error, match="there is no option xxx") as raised:
        shop.execute(f"{MINE} {'x' * 100_000}")
    assert len(str(raised.value)) < 6000


def test_a_line_up_to_the_limit_may_be_one_field(db, folder):
    Path("f.csv").write_text("x" * (MAX_LINE - 2) + ",a\nb,c\n")
    db.execute("LOAD BASKETS t FROM 'f.csv'")
    assert db.execute("SELECT length(items[1]) FROM t").fetchall() == [(MAX_LINE - 2,), (1,)]
    Path("f.csv").write_text("x" * (MAX_LINE - 1) + ",a\nb,c\n")
    with pytest.raises(mql.Error, match="longer than 2,000,000"):
        db.execute("FROM 'f.csv'")


def test_a_comment_that_is_never_closed_ends_a_network_there(db, folder):
    Path("f.bif").write_text("network a\n/* b\n/* c {}")
    with pytest.raises(mql.Error, match="line 2 of the file"):
        db.execute("LOAD NETWORK n FROM 'f.bif'")


def test_arrow_offsets_do_not_wrap_round():
    half = list_array(np.array([0, 2**30]), pa.Array.from_buffers(pa.null(), 2**30, [None]))
    for attempt in (
        lambda: whole(pa.chunked_array([half] * 3)),
        lambda: list_array(np.array([0, 2**32 + 1]), np.arange(1)),
    ):
        with pytest.raises(mql.Error, match="more than 2,147,483,647 items"):
            attempt()


def test_an_iceberg_that_has_no_parse_tree(db):
    statement = f"x FROM range(3) t(x) GROUP BY x HAVING count(*) < {'9' * 43}"
    assert db.execute(f"MINE ICEBERG {statement}").fetchall() == [(0,), (1,), (2,)]


def test_more_baskets_than_can_be_numbered(db, monkeypatch):
    monkeypatch.setattr(gathering, "UNBOUNDED", 2_999)
    db.execute("CREATE TABLE t AS SELECT i, [i % 3] AS items FROM range(3000) r(i)")
    with little_capacity(20_000):
        with pytest.raises(mql.Error, match="more than 2,999 baskets"):
            db.execute("MINE ITEMSETS FROM t GROUP BY i WITH SUPPORT 0.1")
        assert len(db.execute("MINE ITEMSETS FROM t GROUP BY i // 2 OF items WITH SUPPORT 0.5")) == 3
        monkeypatch.setattr(Spill, "write", lambda *_: pytest.fail("rows were spilled before the refusal"))
        with pytest.raises(mql.Error, match="more than 2,999 baskets"):
            db.execute("MINE ITEMSETS FROM t WITH SUPPORT 0.1")


@pytest.mark.parametrize(
    ("statement", "most"),
    [
        ("FIND MOTIFS FROM (SELECT [1, 2, 3]) WITH LENGTH {} LIMIT 1", 10_000_000),
        ("MINE CLUSTERS FROM range(3) WITH K {}", 1_000_000),
        ("MINE CLUSTERS FROM range(3) USING DBSCAN WITH RADIUS 1 MINPOINTS {}", 1_000_000),
        ("MINE CLUSTERS FROM range(3) USING HDBSCAN WITH MINSIZE {}", 1_000_000),
        ("MINE MODEL PREDICTING i OF i + 1 FROM range(3) r(i) USING NEAREST NEIGHBORS WITH K {}", 1_000_000),
        ("MINE MODEL PREDICTING i OF i + 1 FROM range(3) r(i) WITH TREES {}", 100_000),
        ("MINE CLUSTERS OF range({}) AS v FROM range(2) WITH K 1", 100_000),
    ],
)
def test_sizes_past_their_limits(db, statement, most):
    with pytest.raises(mql.Error, match=f"to {most:,}"):
        db.execute(statement.format(most + 1))


@pytest.mark.parametrize(
    ("limit", "statement"),
    [
        ("layout.MOST_CHANNELS", "FIND SEQUENCES FROM (SELECT [[1], [2]]) NEAR [[1], [2]] LIMIT 1"),
        ("layout.MOST_CHANNELS", "FIND MOTIFS OF i, -i FROM range(9) r(i) SEQUENCE BY i WITH LENGTH 2 LIMIT 1"),
        ("queries.MOST_QUERIES", "FIND SEQUENCES FROM (SELECT [1]) NEAR EACH (SELECT [i] FROM range(2) r(i)) WITHIN 1"),
    ],
)
def test_channels_and_queries_are_limited(db, monkeypatch, limit, statement):
    monkeypatch.setattr(f"mql.families.similarity.{limit}", 2)
    assert len(db.execute(statement))
    monkeypatch.setattr(f"mql.families.similarity.{limit}", 1)
    with pytest.raises(mql.Error, match=r"the most is 1|more than 1 queries"):
        db.execute(statement)


def test_a_sparse_matrix_up_to_its_limit(db):
    from scipy.sparse import csr_array

    db.register("m", csr_array(([1], ([0], [2**31 - 2])), shape=(1, 2**31 - 1)))
    assert db.execute("SELECT items FROM m").fetchall() == [([2**31 - 2],)]
    with pytest.raises(mql.Error, match="more than 2,147,483,647 columns"):
        db.register("m", csr_array((1, 2**31)))


@pytest.mark.parametrize(
    ("statement", "hint"),
    [
        ("FIND MOTIFS OF i FROM range(3000000) r(i) SEQUENCE BY -i WITH LENGTH 9 LIMIT 1", "fewer points"),
        ("MINE OUTLIERS OF i, -i FROM range(3000000) r(i)", "needs at least 46 MiB"),
        (
            "FIND SEQUENCES FROM (SELECT [1]) NEAR EACH (SELECT [i] FROM range(3000000) r(i)) WITH TOP 1",
            "fewer queries",
        ),
    ],
)
def test_rows_that_must_fit_are_refused_unread(db, monkeypatch, statement, hint):
    db.execute("SET memory_limit = '40MB'")
    monkeypatch.setattr(Spill, "write", lambda *_: pytest.fail("rows were spilled before the refusal"))
    with pytest.raises(mql.Error, match=hint):
        db.execute(statement)


def test_text_that_outgrows_an_array_is_an_error(shop, monkeypatch):
    def outgrow(_):
        raise pa.ArrowCapacityError("Result might not fit in a 32bit utf8 array")

    monkeypatch.setattr(pc, "utf8_lower", outgrow)
    with pytest.raises(mql.Error, match="bytes of text"):
        shop.execute("MINE ITEMSETS FROM Purchases GROUP BY transid WITH SUPPORT 1")


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (MemoryError(), "the machine has run out of memory"),
        (OSError(28, "No space left on device"), "a file could not be used: No space left on device"),
    ],
)
def test_a_machine_that_runs_short_gives_an_error(shop, failure, message):
    with mock.patch.object(ItemsetSearch, "mine", side_effect=failure), pytest.raises(mql.Error, match=message):
        shop.execute("MINE ITEMSETS FROM Purchases GROUP BY transid WITH SUPPORT 0.5")


def test_the_sandbox_keeps_its_escaping_of_formulas():
    with mql.connect(sandbox=True) as db, pytest.raises(mql.Error, match="sandbox does not allow SET"):
        db.execute("SET escape_formulas = false")


def test_the_sandbox_looks_inside_brackets(folder):
    with mql.connect(sandbox=True) as db:
        assert db.execute("((SELECT 1))").fetchall() == [(1,)]
        with pytest.raises(mql.Error, match="sandbox does not allow COPY"):
            db.execute("((WITH c AS (COPY (SELECT 1) TO 'out.csv') SELECT 1))")


@pytest.mark.parametrize(
    "setting", ["arrow_large_buffer_size = true", "arrow_lossless_conversion = true", "arrow_output_version = '1.4'"]
)
def test_mining_is_refused_in_another_layout_of_arrow_and_the_hint_works(db, setting):
    mining = "MINE ITEMSETS FROM (SELECT ['a']) WITH SUPPORT 1"
    assert db.execute(f"SET {setting}; SELECT 'a'").fetchall() == [("a",)]
    with pytest.raises(mql.Error, match=f"needs {setting.split()[0]} at its default") as caught:
        db.execute(mining)
    assert db.execute(f"{caught.value.hint}; {mining}").fetchall() == [(["a"], 1, 1.0)]
