"""A matrix product whose left side is read through tables of offsets, as a convolution needs.

An image's windows overlap, so copying them out into a matrix would take as long as the product.
Here element (row, k) of that matrix is `left[left_at[row] + inner_at[k]]`, and it is never built.
As in `matmul.py`, a tile of the result stays in vector registers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tiltyard.core.jit import inner
from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.matmul import HAS_AVX512, LANES

# The rows and the width of each tile, which fill most of the registers.
_WIDE, _MIDDLE, _NARROW = ((6, 64), (9, 32), (8, LANES)) if HAS_AVX512 else [(6, LANES)] * 3


def _tile(height: int, width: int) -> Any:
    """Return an intrinsic for `height` x `width` of `add_product`, at (row, column)."""
    vector = ir.VectorType(ir.FloatType(), width)
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), width), [0] * width)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, out_at, left, left_at, inner_at, right = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[:6], arguments, strict=False)
        )
        row, column = arguments[6:]
        depth, right_step = cgutils.unpack_tuple(builder, right.shape)
        # Rows past the end repeat the last, and so store the same sums in the same place.
        last = builder.sub(out_at.nitems, row.type(1))
        rows = [builder.add(row, row.type(below)) for below in range(height)]
        rows = [builder.select(builder.icmp_signed("<", at, last), at, last) for at in rows]

        def entry(table: Any, index: Any) -> Any:
            return builder.load(builder.gep(table.data, [index]))

        def vector_at(array: Any, offset: Any) -> Any:
            place = builder.gep(array.data, [builder.add(offset, column)])
            return builder.bitcast(place, vector.as_pointer())

        starts = [builder.gep(left.data, [entry(left_at, at)]) for at in rows]
        targets = [vector_at(out, entry(out_at, at)) for at in rows]
        sums = [cgutils.alloca_once_value(builder, builder.load(to, align=4)) for to in targets]
        with cgutils.for_range(builder, depth) as loop:
            strip = builder.load(vector_at(right, builder.mul(loop.index, right_step)), align=4)
            offset = entry(inner_at, loop.index)
            for start, total in zip(starts, sums, strict=True):
                scalar = builder.load(builder.gep(start, [offset]))
                one = builder.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
                spread = builder.shuffle_vector(one, one, first_lane)
                product = builder.fmul(spread, strip, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for target, total in zip(targets, sums, strict=True):
            builder.store(builder.load(total), target, align=4)

    def typed(  # type: ignore[no-untyped-def]
        context, out, out_at, left, left_at, inner_at, right, row, column
    ):
        return types.void(out, out_at, left, left_at, inner_at, right, *[types.intp] * 2), emit

    return intrinsic(typed)


_wide_tile, _middle_tile, _narrow_tile = (_tile(*shape) for shape in (_WIDE, _MIDDLE, _NARROW))


@inner
def add_product(
    out: Array, out_at: Array, left: Array, left_at: Array, inner_at: Array, right: Array
) -> None:
    """Add `sum(left[left_at[row] + inner_at[k]] * right[k] for k)` to `out` at each `out_at[row]`.

    All are contiguous. The width of `right` is a multiple of `LANES`, and no two rows of `out`
    overlap.
    """
    width = right.shape[1]
    if width % _WIDE[1] == 0:
        for column in range(0, width, _WIDE[1]):
            for row in range(0, len(out_at), _WIDE[0]):
                _wide_tile(out, out_at, left, left_at, inner_at, right, row, column)
    elif width == _MIDDLE[1]:
        for row in range(0, len(out_at), _MIDDLE[0]):
            _middle_tile(out, out_at, left, left_at, inner_at, right, row, 0)
    else:
        for column in range(0, width, _NARROW[1]):
            for row in range(0, len(out_at), _NARROW[0]):
                _narrow_tile(out, out_at, left, left_at, inner_at, right, row, column)
