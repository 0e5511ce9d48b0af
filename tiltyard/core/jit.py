"""The decorators that compile kernels with numba, and cache them on disk.

numba notices a change only in the file of a cached function. After editing a function that others
call, delete the `.nbi` and `.nbc` files: `make clean` does.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "fastmath": {"contract", "reassoc", "nsz"},  # Sums may be reordered, and NaN stays NaN.
    "error_model": "numpy",
    "_nrt": False,  # Kernels allocate nothing, and counting references took a fifth of their time.
    "no_cfunc_wrapper": True,
}


def compiled(function: Function) -> Function:
    """Compile a kernel that Python calls."""
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # numba found no folder that it may write its cache to.
        return cast(Function, numba.njit(nogil=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile an `inner` function into its callers, where a call would cost more than its work."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. With no entry for Python, it compiles sooner."""
    return cast(Function, register_jitable(**_OPTIONS)(function))
