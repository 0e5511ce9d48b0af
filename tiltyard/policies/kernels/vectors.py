"""Steps on short vectors of a fixed size, for which a loop would cost more than its work."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import float32

from tiltyard.policies.kernels.sparse import lanes, vector_at

_PLACE = types.intp, types.intp


def dot_of(size: int) -> Callable[..., float32]:
    """Return an intrinsic for left[row, column:][:size] @ right[other_row, other_column:][:size].

    `size` is a power of two.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = _places(context, builder, signature, arguments, size)
        terms = builder.fmul(*(builder.load(place, align=4) for place in places))
        while half := terms.type.count // 2:
            halves = (lanes(list(range(first, first + half))) for first in (0, half))
            terms = builder.fadd(*(builder.shuffle_vector(terms, terms, one) for one in halves))
        return builder.extract_element(terms, ir.IntType(32)(0))

    def typed(context, left, row, column, right, other_row, other_column):  # type: ignore[no-untyped-def]
        return types.float32(left, *_PLACE, right, *_PLACE), emit

    return intrinsic(typed)  # type: ignore[no-any-return]


def add_scaled_of(size: int) -> Callable[..., None]:
    """Return an intrinsic for out[row, column:][:size] += source[other_row, ...] * factor."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, source = _places(context, builder, signature, arguments, size)
        one = ir.VectorType(ir.FloatType(), 1)(ir.Undefined)
        one = builder.insert_element(one, arguments[6], ir.IntType(32)(0))
        factor = builder.shuffle_vector(one, one, lanes([0] * size))
        product = builder.fmul(factor, builder.load(source, align=4), flags=["contract"])
        total = builder.fadd(builder.load(out, align=4), product, flags=["contract"])
        builder.store(total, out, align=4)

    def typed(context, out, row, column, source, other_row, other_column, factor):  # type: ignore[no-untyped-def]
        return types.void(out, *_PLACE, source, *_PLACE, types.float32), emit

    return intrinsic(typed)  # type: ignore[no-any-return]


def _places(context: Any, builder: Any, signature: Any, arguments: Any, size: int) -> list[Any]:
    """Return pointers to the vectors that the first six arguments name."""
    return [
        vector_at(context, builder, signature.args[at], *arguments[at : at + 3], size=size)
        for at in (0, 3)
    ]
