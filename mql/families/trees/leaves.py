"""The result of MINE TREE: the leaves of a tree, or of a whole forest, from left to right."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_numpy, from_texts, list_array, text_buffers, too_large
from mql.families.trees.learning import LearntTree
from mql.families.trees.model import ForestPredictor, TreePredictor, is_long_list
from mql.kernels.job import Array
from mql.kernels.trees.paths import TERM, find_terms, list_categories, list_terms
from mql.kernels.trees.routing import row_starts
from mql.mining.supervised.conditions import category_literals, list_test, range_test, value_literal, with_null_test
from mql.mining.supervised.schema import CLASSES
from mql.mining.supervised.stacks import ResultSlice

_BOTH = False, True
# The forms of a term, in which {0} is the attribute. By [with missing, is empty, has a low bound, has a high one]:
_RANGES = np.array(
    [
        with_null_test("{0}", "false" if is_empty else range_test("{0}", low, high), with_missing)
        for with_missing, is_empty, low, high in product(_BOTH, _BOTH, (None, "{1}"), (None, "{2}"))
    ],
    object,
).reshape(2, 2, 2, 2)
# By [with missing, is negated, lists no category or one or more]:
_LISTS = np.array(
    [
        with_null_test("{0}", list_test("{0}", "{1}", count, is_negated), with_missing)
        for with_missing, is_negated, count in product(_BOTH, _BOTH, range(3))
    ],
    object,
).reshape(2, 2, 3)


def leaves_of_tree(learnt: LearntTree) -> ResultSlice:
    tree, has_missing, _ = learnt
    counts = {at: len(one.categories) for at, one in enumerate(tree.schema.attributes) if one.categories is not None}
    codes = {at: np.arange(count)[None] for at, count in (counts | {CLASSES: tree.schema.class_count}).items()}
    return leaves_of_forest(ForestPredictor(tree, np.zeros(1, np.int64)), has_missing[None], codes)[0]


def leaves_of_forest(forest: ForestPredictor, has_missing: Array, codes: Mapping[int, Array]) -> list[ResultSlice]:
    """Each tree's. `has_missing` is [tree, attribute], and `codes` are as a `Stack` has them."""
    trees, roots = forest
    starts = row_starts(trees.tree, trees.sizes, roots)
    leaves, owners = np.flatnonzero(trees.tree.nodes["left"] == 0), starts[roots].searchsorted(starts, "right") - 1
    leaves = leaves[starts[leaves].argsort()]
    own, sizes, means = owners[leaves], trees.sizes[leaves], trees.means[leaves]
    if trees.schema.class_count:
        predicted, quality = codes[CLASSES][own, means.argmax(axis=1)], means.max(axis=1)
        counts = np.rint(quality * sizes).astype(np.int64)
    else:
        predicted, quality, counts = means[:, 0], trees.rmse[leaves], sizes
    columns = [
        _conditions(trees, leaves, owners, has_missing, codes),
        trees.schema.predictions(predicted),
        *map(from_numpy, (counts, counts / trees.sizes[roots][own], quality, sizes)),
    ]
    if trees.slopes:
        pairs = zip(leaves.tolist(), own.tolist(), strict=True)
        columns.append(from_texts([trees.formula(trees.schema, leaf, has_missing[tree]) for leaf, tree in pairs]))
    return ResultSlice.cut(columns, np.bincount(own))


def _conditions(
    trees: TreePredictor, leaves: Array, owners: Array, has_missing: Array, codes: Mapping[int, Array]
) -> pa.Array:
    """As SQL, which does not mention NULL for a column that has none, unless a short NOT IN would become a long IN."""
    nodes, parents, attributes = trees.tree.nodes, trees.parents, trees.schema.attributes
    categories, terms = np.zeros(has_missing.shape, np.int64), np.zeros(len(nodes), TERM)
    for at in codes.keys() - {CLASSES}:
        categories[:, at] = np.count_nonzero(codes[at] >= 0, axis=1)
    find_terms(nodes, parents, categories[owners, nodes["attribute"]], terms)

    texts, children = np.full(len(nodes), "true", object), np.flatnonzero(parents >= 0)
    children = children[terms["attribute"][children].argsort(kind="stable")]
    used, firsts = np.unique(terms["attribute"][children], return_index=True)
    for at, wanted in zip(used.tolist(), np.split(children, firsts)[1:], strict=True):
        own, attribute = owners[wanted], attributes[at]
        if attribute.is_category:
            forms = _list_forms(trees, terms, wanted, has_missing[own, at], categories[own, at], own, codes[at])
        else:
            forms = _range_forms(trees, terms, wanted, has_missing[own, at])
        texts[wanted] = list(map(str.format, forms[0], [attribute.sql] * len(wanted), *forms[1:]))

    # A tree of one leaf has the root's text.
    lengths = np.maximum(terms["mentioned"][leaves], 1)
    listed, ends = leaves.repeat(lengths), lengths.cumsum(dtype=np.int64)
    list_terms(parents, terms, leaves, ends, np.zeros(len(attributes), np.int64), listed)
    return _joined(from_texts(texts.tolist()), listed, ends, " AND ")


def _range_forms(trees: TreePredictor, terms: Array, wanted: Array, has_missing: Array) -> tuple[Array, ...]:
    """For some terms on one number: their forms, and the bounds to fill in."""
    own, parents = terms[wanted], np.unique(trees.parents[wanted])
    lows, highs, thresholds = own["low"], own["high"], trees.tree.nodes["threshold"]
    distinct, places = np.unique(thresholds[parents], return_inverse=True)
    kind = trees.schema.attributes[own["attribute"][0]].kind
    literals = np.array([value_literal(kind, threshold) for threshold in distinct.tolist()], object)[places]
    is_empty = (lows >= 0) & (thresholds[lows] >= np.where(highs >= 0, thresholds[highs], np.inf))
    forms = _RANGES[tuple(np.array([own["with_missing"] & has_missing, is_empty, lows >= 0, highs >= 0], np.intp))]
    return forms, literals[parents.searchsorted(lows)], literals[parents.searchsorted(highs)]


def _list_forms(
    trees: TreePredictor, terms: Array, wanted: Array, has_missing: Array, known: Array, owners: Array, codes: Array
) -> tuple[Array, ...]:
    """The same for an attribute of categories, of which each term's tree has so many that are `known`."""
    members, attribute = terms["members"][wanted], trees.schema.attributes[terms["attribute"][wanted[0]]]
    with_missing = terms["with_missing"][wanted] & (has_missing | is_long_list(members, known))
    is_negated = with_missing & (attribute.kind == "text")
    counts = np.where(is_negated, known - members, members)
    listed = np.empty(counts.sum(), np.int64)
    list_categories(trees.tree, trees.parents, terms, wanted, known, is_negated, np.empty(known.max(), bool), listed)
    distinct, places = np.unique(codes[owners.repeat(counts), listed], return_inverse=True)
    lists = _joined(from_texts(category_literals(attribute, distinct.tolist())), places, counts.cumsum(), ", ")
    return _LISTS[with_missing * 1, is_negated * 1, np.minimum(counts, 2)], np.array(lists.to_pylist(), object)


def _joined(texts: pa.Array, places: Array, ends: Array, separator: str) -> pa.Array:
    """The texts at these places, joined in runs that have these ends."""
    if np.diff(text_buffers(texts)[0])[places].sum(dtype=np.int64) + len(separator) * len(places) >= 2**31:
        raise too_large()
    return pc.binary_join(list_array(np.append(0, ends), texts.take(from_numpy(places))), from_texts([separator])[0])
