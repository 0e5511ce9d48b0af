"""How kernels are compiled: by numba, which brings its own LLVM, and cached on disk.

numba notices a change only in the file of a cached function. After editing a function that others
call, delete the `.nbi` and `.nbc` files: `make clean` does.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic, register_jitable
from numba.np.arrayobj import populate_array

from tiltyard.core.payloads import Array

Function = TypeVar("Function", bound=Callable[..., Any])

NO_MASKS = np.zeros((0, 0), bool)  # in place of None, for which numba would compile again
# A kernel is first called on these, so that roles compile side by side, before the clock starts.
NO_ROWS, NO_NUMBERS = np.zeros((0, 0), np.float32), np.zeros(0, np.float32)
NO_INDICES = np.zeros(0, np.int64)

_OPTIONS = {
    "fastmath": {"contract", "reassoc", "nsz"},  # sums may be reordered; NaN keeps its meaning
    "error_model": "numpy",
    "_nrt": False,  # kernels allocate nothing, and counting references took a fifth of their time
    "no_cfunc_wrapper": True,
}


def compiled(function: Function) -> Function:
    """A kernel that Python calls."""
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # numba found no folder that it may write its cache to
        return cast(Function, numba.njit(nogil=True, **_OPTIONS)(function))


def inner(function: Function) -> Function:
    """A part that only other kernels call: with no entry for Python, it compiles much sooner."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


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
