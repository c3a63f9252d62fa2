"""The inner loops of k-means on vectors of doubles. They are too short for the compiler's own vector loops.

Each lane does what a plain loop would, in the same order, so the results are the same on every machine.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from mql.kernels.job import Array

CENTRE_LANES, POINT_LANES, OFFSET_LANES = 8, 8, 4

_INT32, _INT64, _DOUBLE = ir.IntType(32), ir.IntType(64), ir.DoubleType()


def _repeated(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, lanes)(None))


def _address(builder: Any, array: Any, at: Any, lanes: int) -> Any:
    return builder.bitcast(builder.gep(array.data, [at]), ir.VectorType(_DOUBLE, lanes).as_pointer())


def _keep_two_least(builder: Any, kept: list[Any], squares: Any, place: Any) -> None:
    """Each lane keeps its least square, its second least, and the place of the first."""
    least, second, places = map(builder.load, kept)
    is_less = builder.fcmp_ordered("<", squares, least)
    loser = builder.select(builder.fcmp_ordered(">", least, squares), least, squares)
    builder.store(builder.select(is_less, squares, least), kept[0])
    builder.store(builder.select(builder.fcmp_ordered("<", loser, second), loser, second), kept[1])
    builder.store(builder.select(is_less, _repeated(builder, place, squares.type.count), places), kept[2])


def _two_least(_: Any, point: Any, columns: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        own, table = (context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 1))
        dimensions, width = cgutils.unpack_tuple(builder, table.shape)
        doubles, words = ir.VectorType(_DOUBLE, CENTRE_LANES), ir.VectorType(_INT64, CENTRE_LANES)

        def lowest(vector: Any) -> Any:
            # Doubles that are not negative are in the order of their bits.
            name = f"llvm.vector.reduce.smin.v{CENTRE_LANES}i64"
            function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_INT64, [words]), name)
            return builder.call(function, [builder.bitcast(vector, words)])

        def equals(vector: Any, word: Any) -> Any:
            return builder.icmp_signed("==", builder.bitcast(vector, words), _repeated(builder, word, CENTRE_LANES))

        starts = doubles([math.inf] * CENTRE_LANES), doubles([math.inf] * CENTRE_LANES), words(None)
        kept, total = [cgutils.alloca_once_value(builder, one) for one in starts], cgutils.alloca_once(builder, doubles)
        with cgutils.for_range_slice(builder, _INT64(0), arguments[2], _INT64(CENTRE_LANES)) as (first, _):
            builder.store(doubles(None), total)
            with cgutils.for_range(builder, dimensions) as loop:
                value = _repeated(builder, builder.load(builder.gep(own.data, [loop.index])), CENTRE_LANES)
                at = builder.add(builder.mul(loop.index, width), first)
                gaps = builder.fsub(value, builder.load(_address(builder, table, at, CENTRE_LANES), align=8))
                builder.store(builder.fadd(builder.load(total), builder.fmul(gaps, gaps)), total)
            _keep_two_least(builder, kept, builder.load(total), first)
        least, second, places = map(builder.load, kept)
        places, square = builder.add(places, words(list(range(CENTRE_LANES)))), lowest(least)
        best = lowest(builder.select(equals(least, square), places, _repeated(builder, width, CENTRE_LANES)))
        runner_up = lowest(builder.select(equals(places, best), second, least))
        found = [best, builder.bitcast(square, _DOUBLE), builder.bitcast(runner_up, _DOUBLE)]
        return context.make_tuple(builder, signature.return_type, found)

    return numba.types.Tuple([numba.int64, numba.float64, numba.float64])(point, columns, numba.int64), generate


def _two_least_of_tile(_: Any, tile: Any, centres: Any, count: Any, found: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        own, table, out = (context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 1, 3))
        doubles, (_, dimensions) = ir.VectorType(_DOUBLE, POINT_LANES), cgutils.unpack_tuple(builder, table.shape)
        starts = doubles([math.inf] * POINT_LANES), doubles([math.inf] * POINT_LANES), doubles(None)
        kept, total = [cgutils.alloca_once_value(builder, one) for one in starts], cgutils.alloca_once(builder, doubles)

        def squared_gaps(centre: Any, dimension: Any) -> Any:
            values = builder.load(
                _address(builder, own, builder.mul(dimension, _INT64(POINT_LANES)), POINT_LANES), align=8
            )
            at = builder.add(builder.mul(centre, dimensions), dimension)
            gaps = builder.fsub(values, _repeated(builder, builder.load(builder.gep(table.data, [at])), POINT_LANES))
            return builder.fmul(gaps, gaps)

        with cgutils.for_range(builder, arguments[2]) as centre:
            builder.store(squared_gaps(centre.index, _INT64(0)), total)
            with cgutils.for_range_slice(builder, _INT64(1), dimensions, _INT64(1)) as (dimension, _):
                builder.store(builder.fadd(builder.load(total), squared_gaps(centre.index, dimension)), total)
            _keep_two_least(builder, kept, builder.load(total), builder.sitofp(centre.index, _DOUBLE))
        for row, vector in enumerate(kept):
            builder.store(builder.load(vector), _address(builder, out, _INT64(row * POINT_LANES), POINT_LANES), align=8)

    return numba.void(tile, centres, numba.int64, found), generate


def _add_offsets(_: Any, totals: Any, point: Any, centre: Any, count: Any, weight: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [context.make_array(signature.args[at])(context, builder, arguments[at]) for at in range(3)]
        weights = _repeated(builder, arguments[4], OFFSET_LANES)
        with cgutils.for_range_slice(builder, _INT64(0), arguments[3], _INT64(OFFSET_LANES)) as (at, _):
            addresses = [_address(builder, array, at, OFFSET_LANES) for array in arrays]
            total, own, other = (builder.load(address, align=8) for address in addresses)
            builder.store(builder.fadd(total, builder.fmul(builder.fsub(own, other), weights)), addresses[0], align=8)

    return numba.void(totals, point, centre, numba.int64, numba.float64), generate


# two_least(point, columns, count) gives the first nearest of `count` centres, its squared distance, and the next least.
# The centres are the columns of a contiguous matrix, and infinite ones fill them up to a multiple of CENTRE_LANES.
two_least: Callable[[Array, Array, int], tuple[int, float, float]] = intrinsic(_two_least)

# two_least_of_tile(tile, centres, count, found) does that for each point of tile[dimension, point], with the centres
# as rows. The three rows of `found` get the least squares, the next least, and the nearest centres.
two_least_of_tile: Callable[[Array, Array, int, Array], None] = intrinsic(_two_least_of_tile)

# add_offsets(totals, point, centre, count, weight) adds (point - centre) * weight to the first `count` totals,
# which is a multiple of OFFSET_LANES.
add_offsets: Callable[[Array, Array, Array, int, float], None] = intrinsic(_add_offsets)
