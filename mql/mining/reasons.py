"""WITH REASONS: the features that count most for each row, as a column."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy, from_texts, list_array
from mql.data.types import DOUBLE, VARCHAR, Column, SqlType
from mql.kernels.job import Array

_FIELDS = (("feature", VARCHAR), ("contribution", DOUBLE))
REASONS = Column("reasons", SqlType("struct", "STRUCT(feature VARCHAR, contribution DOUBLE)", _FIELDS).list_of())


def reasons_of(features: Sequence[str], contributions: Array, most: int) -> pa.Array:
    """From contributions[row, feature]. The largest in size come first, and of equals the earlier feature.

    A contribution of 0 or NaN is no reason, so a row may have fewer than the `most`.
    """
    places = np.argsort(-np.abs(contributions), axis=1, kind="stable")[:, :most]
    largest = np.take_along_axis(contributions, places, axis=1).astype(np.float64, copy=False)
    counts = np.abs(largest) > 0
    fields = [from_texts(features).take(from_numpy(places[counts])), from_numpy(largest[counts])]
    reasons = pa.StructArray.from_arrays(fields, [name for name, _ in _FIELDS])
    return list_array(np.append(0, np.cumsum(counts.sum(axis=1))), reasons)
