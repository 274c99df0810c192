"""How kernels are compiled and cached."""

import contextlib
import uuid
from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile with Numba, releasing the GIL, and keep the machine code for later processes."""
    if function is None:
        return lambda function: kernel(function, **options)
    compiled = numba.njit(function, nogil=True, error_model="numpy", **options)
    # With nowhere to write (a read-only install and no home), each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
        # Numba numbers its cache files 1, 2, ..., so processes that compile different signatures
        # or CPU types at once can leave an index that points at the other's code.
        files = compiled._cache._cache_file
        numbered = files._data_name
        files._data_name = lambda _number: numbered(uuid.uuid4().int >> 64)
    return compiled
