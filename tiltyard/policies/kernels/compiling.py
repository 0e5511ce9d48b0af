"""How kernels are compiled: by numba, which brings its own LLVM, and cached on disk."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from tiltyard.core.payloads import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy", "nogil": True}


def compiled(function: Function) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # numba found no folder that it may write its cache to
        return cast(Function, numba.njit(**_OPTIONS)(function))


def aligned_zeros(*shape: int) -> Array:
    """float32 on a cache line: a vector load that straddles two takes twice as long."""
    size = int(np.prod(shape))
    room = np.zeros(size + 16, np.float32)
    skipped = -room.ctypes.data % 64 // 4
    return room[skipped : skipped + size].reshape(shape)
