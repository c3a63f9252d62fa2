"""Sequential patterns against a twin that tries every occurrence, under every combination of limits."""

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mql
from mql.kernels.sequences import prefixspan
from tests.families.sequences import twin

group = st.dictionaries(
    st.integers(0, 9), st.sets(st.sampled_from("abc"), min_size=1, max_size=2), min_size=1, max_size=5
)
groups = st.lists(group, min_size=1, max_size=6)
limits = st.fixed_dictionaries(
    {},
    optional={
        "mingap": st.integers(0, 3),
        "maxgap": st.integers(0, 4),
        "maxspan": st.integers(0, 7),
        "maxstep": st.integers(1, 3),
    },
)
terms = st.lists(
    st.sampled_from(
        [
            "len(sequence) >= 2",
            "len(sequence) <= 2",
            "len(sequence) = 3",
            "len(flatten(sequence)) <= 2",
            "len(flatten(sequence)) > 2",
            "len(flatten(sequence)) = 1",
            "'a' IN flatten(sequence)",
            "'z' IN flatten(sequence)",
            "'b' NOT IN flatten(sequence)",
            "count > 1",
            "support >= 0.5",
            "len(sequence[1]) = 2",
        ]
    ),
    min_size=1,
    max_size=2,
).map(" AND ".join)


def events(db, groups, limits, time="t"):
    """Registers the groups, and gives the clauses that read them, ending in WITH."""
    rows = [(key, at, item) for key, one in enumerate(groups) for at, items in one.items() for item in sorted(items)]
    db.register("e", pa.table(dict(zip(("id", "t", "item"), zip(*rows[::-1], strict=True), strict=True))))
    return f"FROM e GROUP BY id SEQUENCE BY {time} WITH SEED 0 " + " ".join(
        f"{name} {size}" for name, size in limits.items()
    )


def frozen(lists):
    return tuple(map(frozen, lists)) if isinstance(lists, list) else lists


def counted(result):
    rows = result.fetchall()
    assert [row[1] for row in rows] == sorted((row[1] for row in rows), reverse=True)
    assert len({frozen(row[0]) for row in rows}) == len(rows)
    return {frozen(row[0]): row[1] for row in rows}


@pytest.mark.parametrize("kind", ["", "CLOSED", "MAXIMAL"])
@pytest.mark.parametrize("chosen", range(16))
@given(groups, st.integers(1, 3), st.tuples(st.integers(0, 3), st.integers(1, 4), st.integers(1, 7), st.integers(1, 3)))
@settings(max_examples=settings.default.max_examples // 4)
def test_sequences_equal_the_twin(db, kind, chosen, groups, count, sizes):
    limits = {name: sizes[at] for at, name in enumerate(("mingap", "maxgap", "maxspan", "maxstep")) if chosen >> at & 1}
    found = db.execute(f"MINE {kind} SEQUENCES {events(db, groups, limits)} SUPPORT COUNT {count}")
    assert counted(found) == twin.sequences(groups, count, kind, **limits)


@pytest.mark.parametrize(
    ("time", "unit"),
    [
        ("t::DOUBLE", "{}"),
        ("t * 0.1", "0.{}"),
        ("DATE '2020-02-25' + t::INT", "INTERVAL {} DAY"),
        ("TIMESTAMP '2020-01-01' + to_hours(t)", "INTERVAL '{} hours'"),
    ],
)
@given(groups, limits)
@settings(max_examples=15)
def test_gaps_are_exact_in_every_type_of_time(db, time, unit, groups, limits):
    written = {name: size if name == "maxstep" else unit.format(size) for name, size in limits.items()}
    found = db.execute(f"MINE SEQUENCES {events(db, groups, written, time)} SUPPORT COUNT 1")
    assert counted(found) == twin.sequences(groups, 1, **limits)


@pytest.mark.parametrize("kind", ["", "CLOSED"])
@given(groups, limits, terms, st.integers(1, 9), st.sampled_from([1, 2]))
def test_pushed_terms_and_top_k_equal_a_filter(db, kind, groups, limits, having, k, threads):
    statement = f"MINE {kind} SEQUENCES {events(db, groups, limits)}"
    every = db.execute(f"FROM ({statement} SUPPORT COUNT 1) WHERE {having}").fetchall()
    db.execute(f"SET threads = {threads}")
    assert db.execute(f"{statement} SUPPORT COUNT 1 HAVING {having}").fetchall() == every
    assert db.execute(f"{statement} HAVING {having} LIMIT {k}").fetchall() == every[:k]


@given(groups, limits, st.integers(1, 2), st.sampled_from([0, 0.5, 1]))
def test_rules_equal_the_twin(db, groups, limits, count, confidence):
    rows = db.execute(
        f"MINE RULES {events(db, groups, limits)} SUPPORT COUNT {count} CONFIDENCE {confidence}"
    ).fetchall()
    assert {(frozen(row[0]), frozen(row[1])): (row[2], *row[-2:]) for row in rows} == twin.rules(
        groups, count, confidence, **limits
    )
    assert rows == sorted(rows, key=lambda row: (-row[4], -row[2]))


@given(
    groups,
    limits,
    st.lists(
        st.sampled_from(
            [
                *("len(lhs) = 1", "len(lhs) > 1", "lhs = [['a']]", "'a' IN flatten(lhs)", "lift > 1"),
                *("len(flatten(lhs)) <= 1", "len(flatten(lhs)) = 2", "len(flatten(lhs)) > 2"),
                *("rhs = ['a']", "'a' NOT IN rhs", "len(rhs) = 2", "len(rhs) <= 1"),
            ]
        ),
        min_size=1,
        max_size=2,
    ).map(" AND ".join),
    st.integers(1, 6),
)
def test_pushed_rule_terms_and_top_k_equal_a_filter(db, groups, limits, having, k):
    statement = f"MINE RULES {events(db, groups, limits)}"
    every = db.execute(f"FROM ({statement} SUPPORT COUNT 1) WHERE {having}").fetchall()
    assert db.execute(f"{statement} SUPPORT COUNT 1 HAVING {having}").fetchall() == every
    first = db.execute(f"{statement} HAVING {having} LIMIT {k}").fetchall()
    assert [row[2] for row in first] == sorted((row[2] for row in every), reverse=True)[:k]
    assert all(row in every for row in first)


@pytest.mark.parametrize("kind", ["", "CLOSED"])
@given(
    st.lists(
        st.dictionaries(
            st.integers(0, 6), st.sets(st.sampled_from("abc"), min_size=1, max_size=2), min_size=1, max_size=3
        ),
        min_size=1,
        max_size=4,
    ),
    limits,
)
def test_no_element_holds_an_item_with_its_ancestor(db, kind, groups, limits):
    hierarchy = "USING HIERARCHY (VALUES ('a', 'x'), ('b', 'x'))"
    found = db.execute(f"MINE {kind} SEQUENCES {hierarchy} {events(db, groups, limits)} SUPPORT COUNT 2")
    extended = [{at: items | ({"x"} if items - {"c"} else set()) for at, items in one.items()} for one in groups]
    allowed = lambda element: "x" not in element or not {"a", "b"} & set(element)  # noqa: E731
    assert counted(found) == twin.sequences(extended, 2, kind, allowed=allowed, **limits)


@given(groups, limits, st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=2), min_size=1, max_size=3))
def test_find_baskets_gives_the_supporters(db, groups, limits, pattern):
    found = db.execute(f"FIND BASKETS MATCHING {pattern} {events(db, groups, limits)}").fetchall()
    wanted = tuple(tuple(sorted(set(element))) for element in pattern)
    assert found == [(key,) for key, one in enumerate(groups) if wanted in twin.patterns_in(one, **limits)]


@given(groups, limits)
def test_compare_counts_every_pattern_in_every_partition(db, groups, limits):
    clauses = f"PARTITION BY id % 2 AS p {events(db, groups, limits)} SUPPORT COUNT 2 COMPARE"
    counts = {part: twin.counts(groups[part::2], **limits) for part in range(min(2, len(groups)))}
    union = {pattern for found in counts.values() for pattern, count in found.items() if count >= 2}
    rows = db.execute(f"MINE SEQUENCES {clauses}").fetchall()
    assert sorted((p, frozen(s), n) for p, s, n, _ in rows) == sorted(
        (p, s, counts[p][s]) for p in counts for s in union
    )
    rows = db.execute(f"SELECT p, lhs, rhs, count, lhs_count, rhs_count FROM (MINE RULES {clauses})").fetchall()
    assert sorted(frozen(list(row)) for row in rows) == sorted(
        (p, s[:-1], s[-1], found[s], found[s[:-1]], found[s[-1:]])
        for p, found in counts.items()
        for s in union
        if len(s) > 1
    )


@given(
    st.lists(st.text("abcd", min_size=1, max_size=8), min_size=1, max_size=8),
    st.integers(1, 3),
    st.sampled_from([1, 4096]),
)
def test_copying_the_rests_of_plain_sequences_changes_nothing(db, texts, count, capacity):
    groups = [{at: {item} for at, item in enumerate(text)} for text in texts]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prefixspan, "INITIAL_CAPACITY", capacity)
        copying, general = (
            db.execute(f"MINE SEQUENCES {events(db, groups, limits)} SUPPORT COUNT {count}")
            for limits in ({}, {"maxgap": 99})
        )
    assert copying.fetchall() == general.fetchall()
    assert counted(copying) == twin.sequences(groups, count)


def test_an_explosion_stops_at_max_patterns(db):
    db.execute("SET max_patterns = 1000")
    with pytest.raises(mql.Error, match="max_patterns"):
        db.execute(
            "MINE SEQUENCES OF t AS item FROM range(2) a(id), range(60) b(t) GROUP BY id SEQUENCE BY t WITH SUPPORT 1"
        )


def test_load_sequences_reads_spmf(db, folder):
    (folder / "s.txt").write_bytes(b"\xef\xbb\xbf@CONVERTED\r\n1 2 -1 3 -1 -2\r\n\r\n-2\r\n4  -1\t4 -2")
    db.execute("LOAD SEQUENCES s FROM 's.txt'")
    assert db.execute("FROM s").fetchall() == [(1, 1, 1), (1, 1, 2), (1, 2, 3), (2, 1, None), (3, 1, 4), (3, 2, 4)]
    (folder / "cut.txt").write_text("1 -1 -2\n2 -1 3")
    with pytest.raises(mql.Error, match="line 2"):
        db.execute("LOAD SEQUENCES cut FROM 'cut.txt'")


@pytest.mark.parametrize("kind", ["DECIMAL(16, 6)", "DECIMAL(18, 6)", "DECIMAL(19, 9)"])
def test_epoch_seconds_with_a_fraction_order_a_sequence(db, kind):
    source = "(VALUES (1, '1700000000.000001', 'a'), (1, '1700000000.000002', 'b')) AS log(id, moment, item)"
    found = db.execute(
        f"MINE MAXIMAL SEQUENCES FROM {source} GROUP BY id SEQUENCE BY moment::{kind} WITH SUPPORT 100% MAXGAP 0.000001"
    )
    assert found.fetchall() == [([["a"], ["b"]], 1, 1)]


@pytest.mark.parametrize("kind", ["HUGEINT", "UBIGINT", "DECIMAL(38, 10)"])
def test_times_too_long_to_be_exact_are_refused(db, kind):
    statement = f"MINE SEQUENCES FROM (SELECT 1 AS id, unnest([1, NULL, $t]::{kind}[]) AS t, 'a' AS item) GROUP BY id SEQUENCE BY t LIMIT 5"
    assert len(db.execute(statement, {"t": 2})) == 2
    with pytest.raises(mql.Error, match="more than 18 digits"):
        db.execute(statement, {"t": 2**63})
