"""Call a function in a process of its own, so that a crash or a hang costs only that call.

Dask's workers are daemonic and cannot use `multiprocessing`, which would also rerun a script that
has no `__main__` guard. So this starts a plain interpreter, and talks to it over a socket pair.
"""

from __future__ import annotations

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from regionmill.errors import RegionmillError
from regionmill.progress import hide_size_warning

_WATCH_SECONDS = 0.5  # between two looks at a process
_IDLE_SECONDS = 300  # a cluster may outlive a client that was killed before it could clean up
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
# Ctrl-C and a batch system's SIGTERM are for the parent to handle: the child ends with it.
_PROGRAM = """\
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.path[:] = sys.argv[2:]
from regionmill.pipeline.processes import serve
serve(int(sys.argv[1]))
"""


class ProcessDied(RegionmillError):
    """The process ended without an answer."""


class ProcessHung(ProcessDied):
    """The process was killed, because it gave no answer in time."""


class ChildProcess:
    """One single-threaded process that holds a pickled function.

    Parameters
    ----------
    function : bytes
        The pickle. If the function has a `warm_up` method, the process calls that first.
    timeout : int, optional
        The seconds that a call may take. The parent keeps this deadline, since a process that is
        stopped or stuck in a library cannot.
    """

    def __init__(self, function: bytes, timeout: int | None = None) -> None:
        self._unsent: bytes | None = function
        self._timeout = timeout
        self._request: object | None = None  # stands for the request that awaits its answer
        self._ready = self._hung = False
        self._killed = threading.Event()
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | dict.fromkeys(_THREAD_LIMITS, "1") | _ALLOCATOR,
            )
        if timeout is not None:
            threading.Thread(target=self._keep_deadline, args=[timeout], daemon=True).start()

    @property
    def alive(self) -> bool:
        return not self._hung and self._process.poll() is None

    def wait_until_ready(self) -> None:
        """Load the function, if that is still to do."""
        if self._unsent is not None:
            function, self._unsent = self._unsent, None
            self._ask(function)
            self._ready = True

    def call(self, *args: Any) -> Any:
        """Return the function's result, or raise its exception, or `ProcessDied`."""
        self.wait_until_ready()
        return self._ask(pickle.dumps((args, self._timeout)))

    def kill(self) -> None:
        self._killed.set()
        self._process.kill()
        self._process.wait()
        assert self._process.stdin is not None
        self._process.stdin.close()

    def _ask(self, message: bytes) -> Any:
        self._request = object()
        try:
            self._connection.send_bytes(message)
            result, error = self._connection.recv()
        except (EOFError, OSError):
            code = self._process.wait()
            if self._hung:
                raise ProcessHung(f"hung its process for {self._timeout} s") from None
            how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise ProcessDied(f"ended its process ({how})") from None
        finally:
            self._request = None
        if error is not None:
            raise error
        return result

    def _keep_deadline(self, timeout: int) -> None:
        """Kill the process once one request has taken `timeout` seconds.

        It counts its own looks and not the clock, so a run that was suspended blames no image.
        Loading may compile for minutes, so there only the time spent stopped counts.
        """
        watched, seconds = None, 0.0
        while not self._killed.wait(_WATCH_SECONDS):
            if self._request is not watched:
                watched, seconds = self._request, 0.0
            elif watched is not None and (self._ready or self._is_stopped()):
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
        self._idle: queue.SimpleQueue[ChildProcess] = queue.SimpleQueue()
        self._started: set[ChildProcess] = set()
        self._lock = threading.Lock()
        self.closed = False

    @contextmanager
    def borrow(self) -> Iterator[ChildProcess]:
        """Lend a live process with the function loaded, once one is free."""
        with self._free:
            process = self._take()
            try:
                process.wait_until_ready()
            except BaseException:
                process.kill()
                raise
            try:
                yield process
            finally:
                self._idle.put(process)

    def close(self) -> None:
        """Kill every process, busy or not."""
        with self._lock:
            self.closed = True
            while self._started:
                self._started.pop().kill()

    def _take(self) -> ChildProcess:
        with suppress(queue.Empty):
            while not (process := self._idle.get_nowait()).alive:
                with self._lock:
                    process.kill()
                    self._started.discard(process)
            return process
        return self._start()

    def _start(self) -> ChildProcess:
        with self._lock:
            if self.closed:
                raise ProcessDied("the work is stopping")
            process = ChildProcess(self._function, self._timeout)
            self._started.add(process)
        return process


def serve(descriptor: int) -> None:
    """The child's side: load the function, then answer calls until the parent ends."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    hide_size_warning()
    connection = Connection(descriptor)

    def receive() -> bytes:
        signal.alarm(_IDLE_SECONDS)
        return connection.recv_bytes()

    with suppress(EOFError, OSError):
        function, error = _attempt(_load, [receive()], timeout=None)
        connection.send((None, error))
        while True:
            connection.send(_attempt(function, *pickle.loads(receive())))


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _load(pickled: bytes) -> Any:
    function = pickle.loads(pickled)
    if hasattr(function, "warm_up"):
        function.warm_up()
    return function


def _attempt(function: Any, args: Any, timeout: int | None) -> tuple[Any, Exception | None]:
    # A hang that holds the GIL would outlive a killed parent. SIGALRM's default action ends it.
    signal.alarm(0 if timeout is None else 2 * timeout + 10)
    try:
        return function(*args), None
    except Exception as error:
        if not isinstance(error, RegionmillError):
            error.add_note(traceback.format_exc())
        return None, error
    finally:
        signal.alarm(0)
