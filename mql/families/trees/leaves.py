"""The result of MINE TREE: the leaves of a tree, or of a whole forest, from left to right."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_numpy, from_texts, list_array, text_buffers, too_large
from mql.families.trees.learning import LearntTree
from mql.families.trees.model import ForestPredictor, TreePredictor, is_long_list
from mql.kernels.bounds import bounds_of
from mql.kernels.job import Array
from mql.kernels.trees.paths import TERM, find_terms, list_categories, list_terms
from mql.kernels.trees.routing import row_starts
from mql.mining.supervised.conjunctions import Conjunctions
from mql.mining.supervised.schema import CLASSES
from mql.mining.supervised.stacks import ResultSlice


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

    # The SQL of a node's term is made once, however many leaves lie below it.
    cells = owners, terms["attribute"]
    texts = _of_nodes(trees, terms, has_missing[cells], categories[cells]).sql(
        trees.schema, codes, owners, negate=False
    )

    # A tree of one leaf has the root's text.
    lengths = np.maximum(terms["mentioned"][leaves], 1)
    listed, bounds = leaves.repeat(lengths), bounds_of(lengths)
    list_terms(parents, terms, leaves, bounds[1:], np.zeros(len(attributes), np.int64), listed)
    if np.diff(text_buffers(texts)[0])[listed].sum(dtype=np.int64) + len(" AND ") * len(listed) >= 2**31:
        raise too_large()
    return pc.binary_join(list_array(bounds, texts.take(from_numpy(listed))), from_texts([" AND "])[0])


def _of_nodes(trees: TreePredictor, terms: Array, has_missing: Array, known: Array) -> Conjunctions:
    """For each node its one term, and for a root none. A term of NOT IN has the categories that it leaves out.

    For each node, `has_missing` and `known` say whether its attribute has a NULL, and how many categories it has.
    """
    is_child, attributes = trees.parents >= 0, trees.schema.attributes
    children, thresholds = np.flatnonzero(is_child), trees.tree.nodes["threshold"]
    own, known = terms[children], known[children]
    used, members = own["attribute"].astype(np.int64), own["members"]
    is_list = np.array([one.is_category for one in attributes], bool)[used]
    with_missing = own["with_missing"] & (has_missing[children] | (is_list & is_long_list(members, known)))
    lows = np.where(~is_list & (own["low"] >= 0), thresholds[own["low"]], np.nan)
    highs = np.where(is_list, np.nan, np.where(own["high"] >= 0, thresholds[own["high"]], np.inf))

    is_negated = with_missing & np.array([one.kind == "text" for one in attributes], bool)[used]
    counts = np.where(is_negated, known - members, members) * is_list
    listed = np.empty(counts.sum(), np.int64)
    if len(listed):
        wanted, marks = children[is_list], np.empty(known.max(), bool)
        list_categories(trees.tree, trees.parents, terms, wanted, known[is_list], is_negated[is_list], marks, listed)
    return Conjunctions(is_child.astype(np.int64), used, lows, highs, with_missing, counts, listed)
