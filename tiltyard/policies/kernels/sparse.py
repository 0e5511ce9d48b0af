"""A product that skips the zeros of its left matrix, and a transposition to go with it.

Behind a ReLU most activations are zero, and so are their gradients. Skipping them changes no
result. Each one that is left scales a row of the right matrix, which must come from the nearest
cache for that to pay. So the right matrix is copied there, one panel at a time.

A processor multiplies twice as fast as it loads, so left rows go in pairs that share each load, and
a column is skipped where both are zero. A matrix with no zeros then costs no more than usual.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tiltyard.core.jit import inlined, inner
from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.matmul import HAS_AVX512, LANES

PANEL_ROWS = 64  # One word has a bit for each.
PANEL_COLUMNS = 128 if HAS_AVX512 else 32  # Two rows of this width fill half of the registers.
# A result is kept as it is, put through a ReLU, or set to zero wherever `out` was not positive.
# The last needs a result that is a whole number of panels wide.
KEEP, RECTIFY, GATE = range(3)
_WORD, _INDEX = ir.IntType(64), ir.IntType(32)


def vector_at(context: Any, builder: Any, kind: Any, matrix: Any, *place: Any, size: int) -> Any:
    """Return a pointer to `size` floats of a contiguous matrix, from the (row, column) `place`."""
    array = context.make_array(kind)(context, builder, matrix)
    step = cgutils.unpack_tuple(builder, array.shape)[1]
    first = builder.gep(array.data, [builder.add(builder.mul(place[0], step), place[1])])
    return builder.bitcast(first, ir.VectorType(ir.FloatType(), size).as_pointer())


def lanes(indices: list[int]) -> Any:
    """Return the indices as the constant that a shuffle of vectors takes."""
    return ir.Constant(ir.VectorType(_INDEX, len(indices)), indices)


def _type_nonzero_bits(context, matrix, row, column):  # type: ignore[no-untyped-def]
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = vector_at(context, builder, signature.args[0], *arguments, size=PANEL_ROWS)
        values = builder.load(place, align=4)
        return builder.bitcast(builder.fcmp_unordered("!=", values, values.type(None)), _WORD)

    return types.int64(matrix, types.intp, types.intp), emit


def _type_copy_strip(context, panel, line, right, row, column):  # type: ignore[no-untyped-def]
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kinds, size = signature.args, PANEL_COLUMNS
        source = vector_at(context, builder, kinds[2], *arguments[2:], size=size)
        strip = vector_at(context, builder, kinds[0], *arguments[:2], _WORD(0), size=size)
        builder.store(builder.load(source, align=4), strip, align=4)

    return types.void(panel, types.intp, right, types.intp, types.intp), emit


def _type_add_strips(  # type: ignore[no-untyped-def]
    context, out, start, left, panel, upper, lower, column, start_column, first, bits, finish
):
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *rows, column, start_column, first, bits, finish = arguments[4:]

        def at(which: int, *place: Any, size: int = PANEL_COLUMNS) -> Any:
            kind, matrix = signature.args[which], arguments[which]
            return vector_at(context, builder, kind, matrix, *place, size=size)

        def load(place: Any) -> Any:
            return builder.load(place, align=4)

        start = context.make_array(signature.args[1])(context, builder, arguments[1])
        is_one_row = builder.icmp_signed("==", builder.extract_value(start.shape, 0), _WORD(1))
        starts = (at(1, builder.select(is_one_row, _WORD(0), row), start_column) for row in rows)
        sums = [cgutils.alloca_once_value(builder, load(place)) for place in starts]
        with _each_bit(builder, bits) as line:
            strip = load(builder.gep(at(3, _WORD(0), _WORD(0)), [line]))
            for row, total in zip(rows, sums, strict=True):
                one = load(at(2, row, builder.add(first, line), size=1))
                factor = builder.shuffle_vector(one, one, lanes([0] * PANEL_COLUMNS))
                product = builder.fmul(factor, strip, flags=["contract"])
                builder.store(builder.fadd(load(total), product, flags=["contract"]), total)

        places = [at(0, row, column) for row in rows]
        for way, gates in ((RECTIFY, sums), (GATE, places)):
            with builder.if_then(builder.icmp_signed("==", finish, _WORD(way))):
                for total, gate in zip(sums, map(load, gates), strict=True):
                    is_open = builder.fcmp_unordered(">", gate, gate.type(None))
                    builder.store(builder.select(is_open, load(total), gate.type(None)), total)
        for total, place in zip(sums, places, strict=True):
            builder.store(load(total), place, align=4)

    return types.void(out, start, left, panel, *[types.int64] * 7), emit


@contextmanager
def _each_bit(builder: Any, bits: Any) -> Iterator[Any]:
    """Emit a loop over the positions of the bits that are set."""
    pending = cgutils.alloca_once_value(builder, bits)
    test, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    bits = builder.load(pending)
    builder.cbranch(builder.icmp_unsigned("!=", bits, _WORD(0)), body, end)
    builder.position_at_end(body)
    builder.store(builder.and_(bits, builder.sub(bits, _WORD(1))), pending)
    yield builder.cttz(bits, cgutils.true_bit)
    builder.branch(test)
    builder.position_at_end(end)


def _type_transpose_square(context, out, source, row, column):  # type: ignore[no-untyped-def]
    half = LANES // 2
    zips = [[first + i // 2 + i % 2 * LANES for i in range(LANES)] for first in (0, half)]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row, column = arguments[2:]

        def lines(which: int, top: Any, side: Any) -> list[Any]:
            matrix = context, builder, signature.args[which], arguments[which]
            tops = (builder.add(top, _WORD(below)) for below in range(LANES))
            return [vector_at(*matrix, each, side, size=LANES) for each in tops]

        vectors = [builder.load(line, align=4) for line in lines(1, row, column)]
        for _ in range(LANES.bit_length() - 1):  # Each perfect shuffle swaps a bit of the indices.
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [builder.shuffle_vector(*pair, lanes(z)) for pair in pairs for z in zips]
        for vector, line in zip(vectors, lines(0, column, row), strict=True):
            builder.store(vector, line, align=4)

    return types.void(out, source, types.intp, types.intp), emit


# This gives a bit for each of matrix[row, column:][:PANEL_ROWS], which is set unless it is zero.
_nonzero_bits: Callable[..., int] = intrinsic(_type_nonzero_bits)
# This sets panel[line] = right[row, column:][:PANEL_COLUMNS].
_copy_strip: Callable[..., None] = intrinsic(_type_copy_strip)
# For the two rows, this sets out[row, column:] = start[row, start_column:] plus the sum of
# left[row, first + k] * panel[k] over each bit k that is set.
_add_strips: Callable[..., None] = intrinsic(_type_add_strips)
# This transposes the LANES x LANES numbers at source[row, column] to out[column, row].
_transpose_square: Callable[..., None] = intrinsic(_type_transpose_square)


@inlined
def _nonzeros(left: Array, row: int, first: int, count: int) -> int:
    """Return a bit for each of `count` columns, unset only if this row and the next have zeros."""
    back = PANEL_ROWS - count  # A short last panel is read together with the columns before it.
    every = (1 << count) - 1 if back else -1
    if first < back:
        return every
    last = len(left) - 1
    upper = _nonzero_bits(left, min(row, last), first - back)
    return (upper | _nonzero_bits(left, min(row + 1, last), first - back)) >> back & every


@inner
def multiply_sparse(
    out: Array, start: Array, left: Array, right: Array, finish: int, panel: Array
) -> None:
    """Set out = start + left @ right, and `finish` it on the way out.

    All are contiguous float32. `left` may be too wide, and `out` is at least as wide as a panel.
    `start` is one row. If `out` is a whole number of panels wide, it may be `out` instead.
    `panel` has room for a panel, and below it for the unfinished sums of every row.
    """
    (rows, width), depth, sums = out.shape, len(right), panel[PANEL_ROWS:]
    for edge in range(0, width, PANEL_COLUMNS):
        column = min(edge, width - PANEL_COLUMNS)  # The last panel may repeat some columns.
        for first in range(0, depth, PANEL_ROWS):
            count = min(PANEL_ROWS, depth - first)
            for line in range(count):
                _copy_strip(panel, line, right, first + line, column)
            source, side = (sums, 0) if first else (start, column)
            goal, at, way = (out, column, finish) if first + count == depth else (sums, 0, KEEP)
            coming = _nonzeros(left, 0, first, count)
            for row in range(0, rows, 2):
                # Looking ahead hides the wait for the next rows' numbers.
                bits, coming = coming, _nonzeros(left, row + 2, first, count)
                lower = min(row + 1, rows - 1)
                _add_strips(goal, source, left, panel, row, lower, at, side, first, bits, way)


@inner
def transpose_padded(out: Array, source: Array) -> None:
    """Set out = source.T, and its spare columns to zero. Both have rows of whole vectors."""
    whole = len(source) - len(source) % LANES
    for row in range(0, whole, LANES):
        for column in range(0, len(out), LANES):
            _transpose_square(out, source, row, column)
    for column in range(len(out) if whole < out.shape[1] else 0):
        for row in range(whole, out.shape[1]):
            out[column, row] = source[row, column] if row < len(source) else 0
