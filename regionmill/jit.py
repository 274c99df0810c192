"""How kernels are compiled and cached, and the bit operations that they share.

With `NUMBA_DISABLE_JIT=1`, kernels run as plain Python, which suits a debugger on tiny images.
"""

import contextlib
import hashlib
import linecache
import threading
import uuid
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic, is_jitted

_COMPILING = threading.RLock()  # a kernel points at one signature's cache files at a time


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile with Numba, releasing the GIL, and keep the machine code for later processes.

    Use it as `@kernel`, or with Numba's options as `@kernel(fastmath=True)`. The cache notices
    changes to the kernel's own file only, so a kernel must not call one of another file.
    A cache that is damaged or cannot be written costs a compilation.
    """
    if function is None:
        return partial(kernel, **options)
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **options)
    if is_jitted(dispatcher):
        source = linecache.getlines(function.__code__.co_filename)
        dispatcher.compile = partial(_compile, dispatcher, dispatcher.compile, source)
    return dispatcher


def _compile(
    dispatcher: Any, load_or_compile: Callable[[Any], Any], source: list[str], signature: Any
) -> Any:
    """Load or compile one signature, in cache files that no other machine code ever goes to.

    Numba numbers the files of a function 1, 2, ..., so processes that compile it at once for
    different signatures or CPUs can leave an index that points at the other's code. Under a name
    of their own, all who write the files write the same thing, and need no lock.
    """
    cpu = dispatcher.targetctx.codegen().magic_tuple()
    identity = dispatcher.__name__, source, str(signature), cpu, numba.__version__
    tag = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    with _COMPILING:
        try:
            folder = _cache_under(dispatcher, tag)
        except (RuntimeError, OSError):  # a read-only install and no home
            return load_or_compile(signature)
        try:
            was_intact = _clear_unless_intact(folder, tag)
        except OSError:  # what cannot be checked or removed must not be loaded
            tag, was_intact = uuid.uuid4().hex[:16], False
            _cache_under(dispatcher, tag)
        with contextlib.suppress(OSError):  # on a full disk, the code is compiled but not saved
            load_or_compile(signature)
            if not was_intact:
                (folder / f"{tag}.crc").write_bytes(_checksum(folder, tag))
        return load_or_compile(signature)


def _cache_under(dispatcher: Any, tag: str) -> Path:
    """Have Numba cache in files with `tag` in their names, and return their folder."""
    function = dispatcher.py_func
    name = function.__qualname__
    function.__qualname__ = f"{name}-{tag}"  # Numba names the files after the function
    try:
        dispatcher.enable_caching()
    finally:
        function.__qualname__ = name
    return Path(dispatcher.stats.cache_path)


def _clear_unless_intact(folder: Path, tag: str) -> bool:
    """Return whether the files match their checksum, and delete them if not.

    Numba checks nothing itself, and damaged machine code would crash or give wrong results.
    """
    with contextlib.suppress(FileNotFoundError):
        if (folder / f"{tag}.crc").read_bytes() == _checksum(folder, tag):
            return True
    for path in folder.glob(f"*{tag}*.nb[ic]"):
        path.unlink(missing_ok=True)
    return False


def _checksum(folder: Path, tag: str) -> bytes:
    paths = sorted(folder.glob(f"*{tag}*.nb[ic]"))
    return repr([zlib.crc32(path.read_bytes()) for path in paths]).encode()


if numba.config.DISABLE_JIT:

    def popcount(word: np.uint64) -> np.int64:
        """The number of set bits."""
        return np.int64(int(word).bit_count())

    def trailing_zeros(word: np.uint64) -> np.uint64:
        """The position of the lowest set bit, or 64 if there is none."""
        return np.uint64(((int(word) - 1) & ~int(word) & (2**64 - 1)).bit_count())

else:  # the same, as one instruction each

    @intrinsic  # type: ignore[no-redef]
    def popcount(_typing_context: Any, _word: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.ctpop(arguments[0])

        return types.int64(types.uint64), generate

    @intrinsic  # type: ignore[no-redef]
    def trailing_zeros(_typing_context: Any, _word: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.cttz(arguments[0], context.get_constant(types.boolean, False))

        return types.uint64(types.uint64), generate
