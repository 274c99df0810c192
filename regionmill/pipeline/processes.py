"""Call a function in a process of its own, so that a crash or a hang costs only that call.

Dask's workers are daemonic and cannot use `multiprocessing`, which would also rerun a script that
has no `__main__` guard. So this starts a plain interpreter, and talks to it over a socket pair.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pkgutil import resolve_name
from typing import Any

from regionmill.errors import RegionmillError

_WATCH_SECONDS = 0.5  # between two looks at a process
_IDLE_SECONDS = 300  # a cluster may outlive a client that was killed before it could clean up
_OBJECTS_BETWEEN_COLLECTIONS = 300_000  # while starting, which makes fewer unless it compiles
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)
# Dask tells glibc to hand freed memory back at once, and each image would fault it in again.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**27), "MALLOC_MMAP_THRESHOLD_": str(2**24)}
# Where Linux gives huge pages only on request, asking makes a search about 2% faster.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
# Ctrl-C and a batch system's SIGTERM are for the parent to handle: the child ends with it.
_PROGRAM = """\
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.path[:] = sys.argv[3:]
from regionmill.pipeline.processes import serve
serve(int(sys.argv[1]), sys.argv[2])
"""

_started_early: list[ChildProcess] = []  # which no pool has taken yet


class ProcessDied(RegionmillError):
    """The process ended without an answer, or was killed because it gave none in time."""


class ChildProcess:
    """One single-threaded process. Give it a function with `load`, then call that with `map`.

    Parameters
    ----------
    prepare : str, optional
        A function for it to call as soon as it starts, as "module:name".
    """

    def __init__(self, prepare: str = "") -> None:
        self.loaded = False
        self._timeout: int | None = None
        self._request: object | None = None  # a new object for each answer that is awaited
        self._hung = False
        self._killed = threading.Event()
        self._connection, theirs = Pipe()
        with theirs:
            arguments = [str(theirs.fileno()), prepare, *map(str, sys.path)]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, *arguments],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=_HUGE_PAGES | os.environ | dict.fromkeys(_THREAD_LIMITS, "1") | _ALLOCATOR,
            )

    @property
    def alive(self) -> bool:
        return not self._hung and self._process.poll() is None

    def load(self, function: bytes, timeout: int | None) -> None:
        """Send a pickled function. If it has a `warm_up` method, the process calls that.

        Each later call may take `timeout` seconds. The parent keeps this deadline, since a process
        that is stopped or stuck in a library cannot.
        """
        self._timeout = timeout
        if timeout is not None:
            threading.Thread(target=self._keep_deadline, args=[timeout], daemon=True).start()
        with self._waiting():
            self._connection.send_bytes(function)
        self._answer()
        self.loaded = True

    def map(self, items: Sequence[Any]) -> Iterator[Any]:
        """Yield the function's result for each item, or raise its exception, or `ProcessDied`.

        The items go in one message, and each answer comes by itself. So after a crash, the first
        item without a result is the one that the process had.
        """
        with self._waiting():
            self._connection.send((items, self._timeout))
        for _ in items:
            yield self._answer()

    def kill(self) -> None:
        self._killed.set()
        self._process.kill()
        self._process.wait()
        assert self._process.stdin is not None
        self._process.stdin.close()

    def _answer(self) -> Any:
        with self._waiting():
            result, error = self._connection.recv()
        if error is not None:
            raise error
        return result

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        """Apply the deadline to this block, and turn a broken connection into `ProcessDied`."""
        self._request = object()
        try:
            yield
        except (EOFError, OSError):
            code = self._process.wait()
            if self._hung:
                raise ProcessDied(f"hung its process for {self._timeout} s") from None
            how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise ProcessDied(f"ended its process ({how})") from None
        finally:
            self._request = None

    def _keep_deadline(self, timeout: int) -> None:
        """Kill the process once one request has taken `timeout` seconds.

        It counts its own looks and not the clock, so a run that was suspended blames no image.
        Loading may compile for minutes, so there only the time spent stopped counts.
        """
        watched, seconds = None, 0.0
        while not self._killed.wait(_WATCH_SECONDS):
            if self._request is not watched:
                watched, seconds = self._request, 0.0
            elif watched is not None and (self.loaded or self._is_stopped()):
                seconds += _WATCH_SECONDS
            if seconds >= timeout:
                self._hung = True
                self.kill()

    def _is_stopped(self) -> bool:
        import psutil

        try:
            return bool(psutil.Process(self._process.pid).status() == psutil.STATUS_STOPPED)
        except psutil.Error:
            return False


class Pool:
    """Up to `size` child processes that hold the same function, each started when first needed."""

    def __init__(self, function: bytes, size: int, timeout: int | None = None) -> None:
        self._function, self._timeout = function, timeout
        self._free = threading.Semaphore(size)
        self._idle: list[ChildProcess] = []
        self._started: set[ChildProcess] = set()
        self._lock = threading.Lock()
        self.closed = False

    @contextmanager
    def borrow(self) -> Iterator[ChildProcess]:
        """Lend a live process with the function loaded, once one is free."""
        with self._free:
            process = self._take()
            try:
                if not process.loaded:
                    process.load(self._function, self._timeout)
            except BaseException:
                process.kill()
                raise
            try:
                yield process
            finally:
                self._idle.append(process)

    def close(self) -> None:
        """Kill every process, busy or not."""
        with self._lock:
            self.closed = True
            while self._started:
                self._started.pop().kill()

    def _take(self) -> ChildProcess:
        """Return an idle process, or else one that was started early, or else a new one."""
        with self._lock:
            if self.closed:
                raise ProcessDied("the work is stopping")
            for waiting in (self._idle, _started_early):
                while waiting:
                    process = waiting.pop()
                    if process.alive:
                        self._started.add(process)
                        return process
                    process.kill()
                    self._started.discard(process)
            process = ChildProcess()
            self._started.add(process)
            return process


@contextmanager
def head_start(count: int, prepare: str) -> Iterator[None]:
    """Start processes now for a later `Pool`, so that they import while this process plans."""
    _started_early.extend(ChildProcess(prepare) for _ in range(count))
    try:
        yield
    finally:
        while _started_early:
            _started_early.pop().kill()


def serve(descriptor: int, prepare: str) -> None:
    """The child's side: load the function, then answer calls until the parent ends."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    connection = Connection(descriptor)

    def receive() -> bytes:
        signal.alarm(_IDLE_SECONDS)
        return connection.recv_bytes()

    with suppress(EOFError, OSError):
        with rare_garbage_collection():
            if prepare:
                _attempt(_call_by_name, prepare)  # `_load` would meet any fault, and report it
            function, error = _attempt(_load, receive())
        connection.send((None, error))
        while True:
            items, timeout = pickle.loads(receive())
            for item in items:
                result, error = _attempt(function, item, timeout)
                connection.send((result, error))
                if error is not None:
                    break


@contextmanager
def rare_garbage_collection() -> Iterator[None]:
    """Keep the collector from going again and again over what imports make, which all stays."""
    thresholds, collections = gc.get_threshold(), gc.get_stats()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if gc.get_stats() != collections:  # so many objects come from compiling, and are garbage
            gc.collect()
        gc.freeze()
        gc.set_threshold(*thresholds)


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _call_by_name(name: str) -> None:
    resolve_name(name)()


def _load(pickled: bytes) -> Any:
    function = pickle.loads(pickled)
    if hasattr(function, "warm_up"):
        function.warm_up()
    return function


def _attempt(function: Any, item: Any, timeout: int | None = None) -> tuple[Any, Exception | None]:
    """Return the result of a call and None, or None and its exception."""
    # A hang that holds the GIL would outlive a killed parent. SIGALRM's default action ends it.
    signal.alarm(0 if timeout is None else 2 * timeout + 10)
    try:
        return function(item), None
    except Exception as error:
        if not isinstance(error, RegionmillError):
            error.add_note(traceback.format_exc())
        return None, error
    finally:
        signal.alarm(0)
