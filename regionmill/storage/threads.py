"""Call a function on many items in threads, so that slow storage does not leave a core idle."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    ahead: int | None = None,
) -> Generator[Result, None, None]:
    """Yield `function(item)` for each item in order, working ahead in bounded memory.

    Parameters
    ----------
    function : callable
        An exception that it raises is raised here when that item's turn comes.
    items : iterable
        Consumed only as fast as the results are.
    threads : int
        How many calls run at once. With one, the calls are made in order.
    ahead : int, optional
        How many items are begun beyond the one that is due. By default, `threads`.

    Examples
    --------
    >>> list(map_ahead(abs, [-1, 2, -3], threads=2))
    [1, 2, 3]
    """
    ahead = threads if ahead is None else ahead
    waiting: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
