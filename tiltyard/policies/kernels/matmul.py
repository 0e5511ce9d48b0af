"""Small float32 matrices in kernels: aligned buffers, free views, and a product.

At these sizes BLAS spends as long packing as multiplying. Here a tile of the result stays in vector
registers while the inner dimension streams past. numba cannot express that, so the tile is written
in LLVM's portable vectors, which fit any processor.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array
from numpy import uint64

from tiltyard.core.jit import inner
from tiltyard.core.payloads import Array

LANES = 16  # Every row of a result is a whole number of these.
HAS_AVX512 = "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features())
# Four rows of this width fill half of the registers with AVX-512, and likewise with AVX2 or NEON.
_WIDE = 64 if HAS_AVX512 else LANES
NO_MASKS = np.zeros((0, 0), bool)  # This stands for None, for which numba would compile again.
# A kernel is first called on these, so that roles compile side by side, before the clock starts.
NO_ROWS, NO_NUMBERS = np.zeros((0, 0), np.float32), np.zeros(0, np.float32)
NO_INDICES = np.zeros(0, np.int64)


def _tile(height: int, width: int) -> Any:
    """Return an intrinsic for `height` x `width` of out = start + left @ right at (row, column)."""
    vector = ir.VectorType(ir.FloatType(), width)
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), width), [0] * width)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, start, left, right = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[:4], arguments, strict=False)
        )
        start_step, left_step, inner_step, row, column = arguments[4:]
        depth, out_step = cgutils.unpack_tuple(builder, right.shape)
        rows = [builder.add(row, row.type(below)) for below in range(height)]

        def vector_at(array: Any, line: Any, step: Any) -> Any:
            place = builder.gep(array.data, [builder.add(builder.mul(line, step), column)])
            return builder.bitcast(place, vector.as_pointer())

        def spread_left(line: Any, k: Any) -> Any:
            place = builder.add(builder.mul(line, left_step), builder.mul(k, inner_step))
            scalar = builder.load(builder.gep(left.data, [place]))
            one = builder.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(one, one, first_lane)

        sums = [
            cgutils.alloca_once_value(
                builder, builder.load(vector_at(start, line, start_step), align=4)
            )
            for line in rows
        ]
        with cgutils.for_range(builder, depth) as loop:
            strip = builder.load(vector_at(right, loop.index, out_step), align=4)
            for line, total in zip(rows, sums, strict=True):
                product = builder.fmul(spread_left(line, loop.index), strip, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for line, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), vector_at(out, line, out_step), align=4)

    def typed(  # type: ignore[no-untyped-def]
        context, out, start, left, right, start_step, left_step, inner_step, row, column
    ):
        return types.void(out, start, left, right, *[types.intp] * 5), emit

    return intrinsic(typed)


_wide_tile, _wide_row = _tile(4, _WIDE), _tile(1, _WIDE)
_narrow_tile, _narrow_row = _tile(8, LANES), _tile(1, LANES)


@inner
def multiply(out: Array, start: Array, left: Array, right: Array, transposed: bool) -> None:
    """Set out = start + left @ right, with `left` read transposed if asked.

    All are contiguous float32. `start` has one row, or as many as `out`. `left` may be too wide.
    """
    rows, width = out.shape
    start_step = width if len(start) > 1 else 0
    left_step, inner_step = (1, left.shape[1]) if transposed else (left.shape[1], 1)
    wide = width - width % _WIDE
    for column in range(0, wide, _WIDE):
        for row in range(0, rows - 3, 4):
            _wide_tile(out, start, left, right, start_step, left_step, inner_step, row, column)
        for row in range(rows - rows % 4, rows):
            _wide_row(out, start, left, right, start_step, left_step, inner_step, row, column)
    for column in range(wide, width, LANES):
        for row in range(0, rows - 7, 8):
            _narrow_tile(out, start, left, right, start_step, left_step, inner_step, row, column)
        for row in range(rows - rows % 8, rows):
            _narrow_row(out, start, left, right, start_step, left_step, inner_step, row, column)


@inner
def transpose(out: Array, source: Array) -> None:
    """Set out[column, row] = source[row, column]. Either may have columns to spare."""
    # Strips use up a cache line while it is there. Unsigned indices need no wrapping.
    for first in range(0, len(source), LANES):
        rows = min(LANES, len(source) - first)
        for column in range(len(out)):
            for row in range(rows):
                out[column, uint64(first + row)] = source[uint64(first + row), column]


def _type_matrix(context, flat, offset, rows, width):  # type: ignore[no-untyped-def]
    kind = types.Array(types.float32, 2, "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, offset, rows, width = arguments
        data = context.make_array(signature.args[0])(context, builder, source).data
        item = context.get_constant(types.intp, 4)
        return populate_array(
            context.make_array(kind)(context, builder),
            data=builder.gep(data, [offset]),
            shape=[rows, width],
            strides=[builder.mul(width, item), item],
            itemsize=item,
            meminfo=None,
        )._getvalue()

    return kind(flat, *[types.intp] * 3), emit


# In a kernel this is flat.ravel()[offset:][: rows * width].reshape(rows, width), at no cost.
matrix: Callable[[Array, int, int, int], Array] = intrinsic(_type_matrix)


def padded(count: int) -> int:
    """Return the count, rounded up to whole vectors."""
    return -(-count // LANES) * LANES


def aligned_zeros(*shape: int) -> Array:
    """Return float32 zeros on a cache line, since a load that straddles two takes twice as long."""
    size = int(np.prod(shape))
    room = np.zeros(size + 16, np.float32)
    skipped = -room.ctypes.data % 64 // 4
    return room[skipped : skipped + size].reshape(shape)
