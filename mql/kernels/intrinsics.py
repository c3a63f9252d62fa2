"""Machine operations that numba does not offer. LLVM picks the instructions for the host."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from mql.kernels.job import Array

# Bitsets are a multiple of this many words long. numba's own vector loops only pay from about 32 words.
LANES = 4

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def _popcount(_: Any, word: Any) -> Any:
    return numba.int64(word), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


def _prefetch(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = context.cast(builder, arguments[1], at, numba.int64)
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [place])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_in_cache, is_data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), for_reading, keep_in_cache, is_data])

    return numba.void(array, at), generate


def _word_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _INT64.as_pointer())


def _load_word(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_word_at(context, builder, signature, arguments), align=1)

    return numba.uint64(array, numba.int64), generate


def _store_word(_: Any, array: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _word_at(context, builder, signature, arguments), align=1)

    return numba.void(array, numba.int64, numba.uint64), generate


def _intersect(_: Any, source: Any, left: Any, right: Any, target: Any, at: Any, width: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_INT64, LANES)
        words, into = (context.make_array(source)(context, builder, arguments[place]).data for place in (0, 3))

        def lanes(data: Any, start: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(data, [builder.add(start, offset)]), vector.as_pointer())

        def call(name: str, result: Any, operand: Any) -> Any:
            kind = ir.FunctionType(result, [vector])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"{name}.v{LANES}i64"), [operand])

        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range_slice(builder, _INT64(0), arguments[5], _INT64(LANES)) as (offset, _):
            both = builder.and_(*(builder.load(lanes(words, arguments[place], offset), align=8) for place in (1, 2)))
            builder.store(both, lanes(into, arguments[4], offset), align=8)
            builder.store(builder.add(builder.load(total), call("llvm.ctpop", vector, both)), total)
        return call("llvm.vector.reduce.add", _INT64, builder.load(total))

    return numba.int64(source, numba.int64, numba.int64, target, numba.int64, numba.int64), generate


popcount: Callable[[Any], int] = intrinsic(_popcount)

# prefetch(array, at) asks for an element ahead of its use. It is harmless out of bounds.
prefetch: Callable[[Array, Any], None] = intrinsic(_prefetch)

# intersect(source, left, right, target, at, width) writes the AND of the bitsets at source[left] and
# source[right] to target[at], and returns its number of ones.
intersect: Callable[[Array, int, int, Array, int, int], int] = intrinsic(_intersect)

# load_word(bytes, at) and store_word(bytes, at, word) move the eight bytes from `at` on, which must all be there.
load_word: Callable[[Array, int], Any] = intrinsic(_load_word)
store_word: Callable[[Array, int, Any], None] = intrinsic(_store_word)
