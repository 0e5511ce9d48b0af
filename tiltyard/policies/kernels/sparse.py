"""A product that skips the zeros of its left matrix, and a transposition to go with it.

Behind a ReLU most activations are zero, and so are their gradients. Skipping them changes no
result. Each one that is left scales a row of the right matrix, which must come from the nearest
cache for that to pay. So the right matrix is copied there, one panel at a time.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tiltyard.core.jit import inlined, inner
from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.matmul import HAS_AVX512, LANES

PANEL_ROWS = 64  # One word has a bit for each.
PANEL_COLUMNS = 128 if HAS_AVX512 else 64  # Eight registers of sums hide the latency of adding.
_WORD, _INDEX = ir.IntType(64), ir.IntType(32)


def _vector_at(context: Any, builder: Any, kind: Any, matrix: Any, *place: Any, size: int) -> Any:
    """Return a pointer to `size` floats of a contiguous matrix, from the (row, column) `place`."""
    array = context.make_array(kind)(context, builder, matrix)
    step = cgutils.unpack_tuple(builder, array.shape)[1]
    first = builder.gep(array.data, [builder.add(builder.mul(place[0], step), place[1])])
    return builder.bitcast(first, ir.VectorType(ir.FloatType(), size).as_pointer())


def _lanes(indices: list[int]) -> Any:
    return ir.Constant(ir.VectorType(_INDEX, len(indices)), indices)


def _nonzero_bits(size: int) -> Any:
    """Return an intrinsic that gives a bit for each of `size` numbers, set unless it is zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _vector_at(context, builder, signature.args[0], *arguments, size=size)
        values = builder.load(place, align=4)
        flags = builder.fcmp_unordered("!=", values, values.type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(size)), _WORD)

    def typed(context, matrix, row, column):  # type: ignore[no-untyped-def]
        return types.int64(matrix, types.intp, types.intp), emit

    return intrinsic(typed)


_bits_of_panel, _bits_of_vector = _nonzero_bits(PANEL_ROWS), _nonzero_bits(LANES)


def _type_copy_strip(context, panel, line, right, row, column):  # type: ignore[no-untyped-def]
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kinds, size = signature.args, PANEL_COLUMNS
        source = _vector_at(context, builder, kinds[2], *arguments[2:], size=size)
        strip = _vector_at(context, builder, kinds[0], *arguments[:2], _WORD(0), size=size)
        builder.store(builder.load(source, align=4), strip, align=4)

    return types.void(panel, types.intp, right, types.intp, types.intp), emit


def _type_add_strips(  # type: ignore[no-untyped-def]
    context, out, start, left, panel, row, start_row, column, first, bits
):
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row, start_row, column, first, bits = arguments[4:]

        def at(which: int, *place: Any, size: int = PANEL_COLUMNS) -> Any:
            kind, matrix = signature.args[which], arguments[which]
            return _vector_at(context, builder, kind, matrix, *place, size=size)

        sums = cgutils.alloca_once_value(builder, builder.load(at(1, start_row, column), align=4))
        pending = cgutils.alloca_once_value(builder, bits)
        test, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        with builder.goto_block(test):
            bits = builder.load(pending)
            builder.cbranch(builder.icmp_unsigned("!=", bits, _WORD(0)), body, end)
        with builder.goto_block(body):
            line = builder.cttz(bits, cgutils.true_bit)
            builder.store(builder.and_(bits, builder.sub(bits, _WORD(1))), pending)
            one = builder.load(at(2, row, builder.add(first, line), size=1), align=4)
            factor = builder.shuffle_vector(one, one, _lanes([0] * PANEL_COLUMNS))
            strips = builder.gep(at(3, _WORD(0), _WORD(0)), [line])
            product = builder.fmul(factor, builder.load(strips, align=4), flags=["contract"])
            builder.store(builder.fadd(builder.load(sums), product, flags=["contract"]), sums)
            builder.branch(test)
        builder.position_at_end(end)
        builder.store(builder.load(sums), at(0, row, column), align=4)

    return types.void(out, start, left, panel, *[types.intp] * 4, types.int64), emit


def _type_transpose_square(context, out, source, row, column):  # type: ignore[no-untyped-def]
    half = LANES // 2
    zips = [[first + i // 2 + i % 2 * LANES for i in range(LANES)] for first in (0, half)]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row, column = arguments[2:]

        def lines(which: int, top: Any, side: Any) -> list[Any]:
            matrix = context, builder, signature.args[which], arguments[which]
            tops = (builder.add(top, _WORD(below)) for below in range(LANES))
            return [_vector_at(*matrix, each, side, size=LANES) for each in tops]

        vectors = [builder.load(line, align=4) for line in lines(1, row, column)]
        for _ in range(LANES.bit_length() - 1):  # Each perfect shuffle swaps a bit of the indices.
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [builder.shuffle_vector(*pair, _lanes(z)) for pair in pairs for z in zips]
        for vector, line in zip(vectors, lines(0, column, row), strict=True):
            builder.store(vector, line, align=4)

    return types.void(out, source, types.intp, types.intp), emit


# This sets panel[line] = right[row, column:][:PANEL_COLUMNS].
_copy_strip: Callable[..., None] = intrinsic(_type_copy_strip)
# From `column` on, this sets out[row] = start[start_row] + left[row, first + k] * panel[k], summed
# over each bit k that is set.
_add_strips: Callable[..., None] = intrinsic(_type_add_strips)
# This transposes the LANES x LANES numbers at source[row, column] to out[column, row].
_transpose_square: Callable[..., None] = intrinsic(_type_transpose_square)


@inlined
def _nonzeros(left: Array, row: int, first: int) -> int:
    if first + PANEL_ROWS <= left.shape[1]:
        return int(_bits_of_panel(left, row, first))
    bits = 0
    for column in range(first, left.shape[1], LANES):
        bits |= _bits_of_vector(left, row, column) << (column - first)
    return bits


@inner
def multiply_sparse(out: Array, start: Array, left: Array, right: Array, panel: Array) -> None:
    """Set out = start + left @ right, where `start` is one row and `panel` is room to work in.

    All are contiguous float32, with rows of whole vectors. `out` is at least as wide as the panel.
    Any columns that `left` has to spare are zero.
    """
    rows, width = out.shape
    for edge in range(0, width, PANEL_COLUMNS):
        column = min(edge, width - PANEL_COLUMNS)  # The last panel may repeat some columns.
        for first in range(0, len(right), PANEL_ROWS):
            for line in range(min(PANEL_ROWS, len(right) - first)):
                _copy_strip(panel, line, right, first + line, column)
            coming = _nonzeros(left, 0, first)
            for row in range(rows):
                # Looking a row ahead hides the wait for its numbers.
                bits, coming = coming, _nonzeros(left, min(row + 1, rows - 1), first)
                if first == 0:
                    _add_strips(out, start, left, panel, row, 0, column, first, bits)
                elif bits:
                    _add_strips(out, out, left, panel, row, row, column, first, bits)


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
