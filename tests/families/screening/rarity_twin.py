"""The default score of MINE OUTLIERS, by sorting and with a row at a time."""

import math

import numpy as np


def scores(table):
    cells = np.array([normal_scores(column, 1.25) for column in table.T]).T
    cells = cells[:, ~np.isnan(cells).all(axis=0)]
    found = np.array([_furthest(abs(row[~np.isnan(row)])) for row in cells])
    if cells.shape[1] > 1 and len(cells) >= 30:
        for distances in _distances(cells.clip(-8, 8)):
            found = np.fmax(found, normal_scores(distances, 0.1))
    return found


def _furthest(sizes):
    if not len(sizes):
        return math.nan
    return max(sizes) and max(sizes) / math.sqrt(1 + 2 * math.log(max(1, len(sizes) - 4)) / max(sizes) ** 2)


def normal_scores(column, most_skew):
    if len(set(column[~np.isnan(column)])) <= 2:
        return np.full(len(column), np.nan)
    gaps = column - np.median(column[np.isfinite(column)])
    found, finite = gaps.copy(), np.isfinite(gaps)
    for sign in (-1, 1):
        own = finite & (sign * gaps > 0)
        if own.any():
            spread, skew = _side(np.sort(abs(gaps[own])), np.sort(abs(gaps[finite & (gaps != 0)])), most_skew)
            sizes = np.log1p(skew * abs(gaps[own]) / spread) / skew if skew else abs(gaps[own]) / spread
            rarity = max(0, 2 * math.log(finite.sum() / (2 * own.sum() + 1)))
            found[own] = sign * np.sqrt(sizes**2 + rarity * (sizes + rarity / 3) / (1 + sizes + rarity / 3))
    return found.astype(np.float32).astype(float)


def _side(own, both, most_skew):
    count = len(own)
    if count < 10:
        pooled = np.divide(*_quantile(both, max(0, min(len(both) * 7 // 10, len(both) - 2)))) * (1 + 2 / len(both))
        spread = max(pooled, np.divide(*_quantile(own, max(count - 3, (count - 1) // 2))) if count > 2 else 0)
        return spread, 1 - pooled / spread
    (near, a), (far, b) = _quantile(own, count // 2), _quantile(own, count - 1 - max(2, count // 10))
    if far / b <= near / a:
        return far / b, 0
    skew = min(most_skew, max(np.roots([(b * b - a * a) / 24, (b - a) / 2, math.log(near / a * b / far)])))
    return far * skew / math.expm1(skew * b), skew


def _quantile(ordered, rank):
    value = ordered[rank]
    t = math.sqrt(-2 * math.log(((ordered > value).mean() + (ordered == value).mean() / 2) / 2))
    return value, t - np.polyval([0.010328, 0.802853, 2.515517], t) / np.polyval([0.001308, 0.189269, 1.432788, 1], t)


def _distances(cells):
    missing, width = np.isnan(cells), cells.shape[1]
    centre, precision = np.zeros(width), np.eye(width)
    for step in range(5):
        gaps = np.where(missing, 0, cells - centre)
        for gap, unknown in zip(gaps, missing, strict=True):
            for column in list(np.flatnonzero(unknown)) * 8:
                gap[column] -= precision[column] @ gap / precision[column, column]
        squares = np.where(missing.all(axis=1), np.inf, (gaps @ precision * gaps).sum(axis=1))
        if step < 4:
            kept = np.rint((gaps + centre)[squares <= np.sort(squares)[len(cells) * 9 // 10]] * 1024) / 1024
            extras = missing.mean(axis=0) / precision.diagonal() + (cells == 0).mean(axis=0) ** 2
            covariance = np.cov(kept.T, bias=True) + np.diag(extras + 0.002 + width / len(kept))
            centre, precision = kept.mean(axis=0), np.linalg.inv(covariance)
    residuals = np.where(missing, 0, abs(gaps @ precision) / np.sqrt(precision.diagonal())).max(axis=1)
    return np.where(missing.all(axis=1), np.nan, [np.sqrt(squares), residuals])
