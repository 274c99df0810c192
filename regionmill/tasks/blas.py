"""Keep matrix products on one thread, since their rounding depends on how the work is split."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_users = 0
_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS inside this block. The limit is the process's, so the last to leave lifts it."""
    global _users
    with _lock:
        if _users == 0:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limit.close()
