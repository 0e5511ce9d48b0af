"""How kernels are compiled: by numba, which brings its own LLVM, and cached on disk.

numba notices a change only in the file of a cached function. After editing a function that others
call, delete the `.nbi` and `.nbc` files: `make clean` does.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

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


def inlined(function: Function) -> Function:
    """An `inner` part so small, or with arguments so wide, that a call costs more than it does."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def inner(function: Function) -> Function:
    """A part that only other kernels call: with no entry for Python, it compiles much sooner."""
    return cast(Function, register_jitable(**_OPTIONS)(function))
