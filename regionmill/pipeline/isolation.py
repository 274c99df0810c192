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
from regionmill.pipeline.isolation import serve
serve(int(sys.argv[1]))
"""


class ProcessDied(RegionmillError):
    """The process ended without an answer."""


class Isolated:
    """One single-threaded process that holds a pickled function.

    If the function has a `warm_up` method, the process calls it first.
    """

    def __init__(self, function: bytes) -> None:
        self._function: bytes | None = function
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | dict.fromkeys(_THREAD_LIMITS, "1") | _ALLOCATOR,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self) -> None:
        """Load the function, if that is still to do."""
        if self._function is not None:
            function, self._function = self._function, None
            self._ask(function, 0)

    def call(self, *args: Any, timeout: int = 0) -> Any:
        """The function's result or exception. A timeout, in seconds, kills the process."""
        self.wait_until_ready()
        return self._ask(pickle.dumps((args, timeout)), timeout)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        assert self._process.stdin is not None
        self._process.stdin.close()

    def _ask(self, message: bytes, timeout: int) -> Any:
        try:
            self._connection.send_bytes(message)
            result, error = self._connection.recv()
        except (EOFError, OSError):
            code = self._process.wait()
            if code == -signal.SIGALRM:
                raise ProcessDied(f"hung its process for {timeout} s") from None
            how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise ProcessDied(f"ended its process ({how})") from None
        if error is not None:
            raise error
        return result


class Pool:
    """Processes that hold the same function: as many as there are threads that want one."""

    def __init__(self, function: bytes) -> None:
        self._function = function
        self._idle: queue.SimpleQueue[Isolated] = queue.SimpleQueue()
        self._started: set[Isolated] = set()
        self._lock = threading.Lock()
        self.closed = False

    def start_one(self) -> None:
        """Let an interpreter boot before its first call."""
        self._idle.put(self._start())

    @contextmanager
    def borrow(self) -> Iterator[Isolated]:
        """A live process, with the function loaded."""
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

    def _take(self) -> Isolated:
        with suppress(queue.Empty):
            while not (process := self._idle.get_nowait()).alive:
                with self._lock:
                    process.kill()
                    self._started.discard(process)
            return process
        return self._start()

    def _start(self) -> Isolated:
        with self._lock:
            if self.closed:
                raise ProcessDied("the run is stopping")
            self._started.add(process := Isolated(self._function))
        return process


def serve(descriptor: int) -> None:
    """The child's side. SIGALRM's default action ends a hang even while the GIL is held."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    connection = Connection(descriptor)

    def receive() -> bytes:
        signal.alarm(_IDLE_SECONDS)
        return connection.recv_bytes()

    with suppress(EOFError, OSError):
        function, error = _attempt(_load, [receive()], timeout=0)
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


def _attempt(function: Any, args: Any, timeout: int) -> tuple[Any, Exception | None]:
    signal.alarm(timeout)
    try:
        return function(*args), None
    except Exception as error:
        if not isinstance(error, RegionmillError):
            error.add_note(traceback.format_exc())
        return None, error
    finally:
        signal.alarm(0)
