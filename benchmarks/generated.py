"""Data to stand in for the public files."""

import numpy as np
import pyarrow as pa


def till_lines(baskets, items=1000, patterns=2000, seed=0):
    """Baskets of about ten items, each the union of a few recurring patterns with some items dropped."""
    random = np.random.default_rng(seed)
    members = random.zipf(1.15, (patterns, 5)) % items
    popularity = random.exponential(size=patterns)
    basket = np.repeat(np.arange(baskets), 1 + random.poisson(2, baskets))
    chosen = members[random.choice(patterns, len(basket), p=popularity / popularity.sum())]
    kept = random.random(chosen.shape) < 0.7
    return pa.table({"basket": np.repeat(basket, kept.sum(axis=1)), "item": chosen[kept].astype(np.int32)})


def dense_lines(baskets, attributes=30, seed=0):
    """Each basket has one of two values of every attribute, some nearly always the same."""
    random = np.random.default_rng(seed)
    rare = random.random((baskets, attributes)) < np.linspace(0.001, 0.4, attributes)
    items = (2 * np.arange(attributes) + rare).astype(np.int32)
    return pa.table({"basket": np.repeat(np.arange(baskets), attributes), "item": items.ravel()})


def blobs(size, side=10, dimensions=2, seed=0):
    """Points around the nodes of a square grid, in random order."""
    random = np.random.default_rng(seed)
    points = random.normal(0, 0.22, (size, dimensions))
    points[:, :2] += random.integers(0, side, (size, 2))
    return pa.table(list(points.T), names=["x", "y", *(f"z{at}" for at in range(dimensions - 2))])


def random_walks(number, length, seed=0):
    return np.random.default_rng(seed).standard_normal((number, length)).cumsum(axis=1)


def walk_table(number, length=64):
    walks = random_walks(number, length)
    return pa.table({"id": np.arange(number), "points": pa.FixedSizeListArray.from_arrays(walks.ravel(), length)})


def uniform(*seeds):
    return f"(hash(hash({', '.join(seeds)})) % 1000003 / 1000003)"


def till_lines_sql(rows):
    """Baskets of ten lines among 10,000 items: runs of three from 5,000 patterns of uneven popularity, and noise."""
    pattern = f"floor(5000 * {uniform('i // 10', 'i % 10 // 3')} ** 3)"
    item = f"if({uniform('i')} < 0.3, hash(i, 1), hash({pattern}, i % 10 % 3)) % 10000"
    return f"SELECT i // 10 AS basket, i % 10 // 2 AS step, ({item})::INTEGER AS item FROM range({rows}) r(i)"


def labelled_rows_sql(rows):
    """Ten columns around the corners of a cube, and a class that three of them decide but for one row in ten."""
    columns = ", ".join(f"hash(hash(i)) >> {at % 3} & 1 AS c{at}" for at in range(3))
    values = ", ".join(f"2 * c{at % 3} + {uniform('i', str(at))} AS x{at}" for at in range(10))
    label = f"(x0 + x1 > 3 OR x5 < 0.3) != ({uniform('i', '99')} < 0.1)"
    return f"SELECT {values}, {label} AS y FROM (SELECT i, {columns} FROM range({rows}) r(i))"
