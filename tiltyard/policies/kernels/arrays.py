"""The arrays that kernels are handed, and views of them that cost nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from tiltyard.core.payloads import Array

NO_MASKS = np.zeros((0, 0), bool)  # in place of None, for which numba would compile again
# A kernel is first called on these, so that roles compile side by side, before the clock starts.
NO_ROWS, NO_NUMBERS = np.zeros((0, 0), np.float32), np.zeros(0, np.float32)
NO_INDICES = np.zeros(0, np.int64)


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


# In a kernel, flat.ravel()[offset:][: rows * width].reshape(rows, width), at no cost.
matrix: Callable[[Array, int, int, int], Array] = intrinsic(_type_matrix)


def aligned_zeros(*shape: int) -> Array:
    """float32 on a cache line: a vector load that straddles two takes twice as long."""
    size = int(np.prod(shape))
    room = np.zeros(size + 16, np.float32)
    skipped = -room.ctypes.data % 64 // 4
    return room[skipped : skipped + size].reshape(shape)
