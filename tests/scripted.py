"""A method whose faults a test scripts, and the means to run it and to watch processes.

A script is a folder. The method appends each image's number to its file `calls`, and obeys files
named for the number: `7.crash`, `7.crash-once`, `7.hang`, `7.stop`, `7.raise`, and `7.wait`, which
holds image 7 until the test removes it.
"""

import ctypes
import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from PIL import Image

from tests.helpers import GridProposer, scene

ROOT = Path(__file__).parents[1]
SIZE = (24, 32)
PATIENCE = 300


def numbered_images(folder, count):
    """Scenes that carry their number in their first pixel."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        pixels = scene(number, SIZE)[0]
        pixels[0, 0, 0] = number
        Image.fromarray(pixels).save(folder / f"{number:03}.png")
    return folder


class ScriptedProposer(GridProposer):
    def __init__(self, script, **settings):
        super().__init__(**settings)
        self.script = Path(script)

    def __call__(self, pixels, *args):
        if pixels.shape[:2] == SIZE:
            self._obey(int(pixels[0, 0, 0]))
        return super().__call__(pixels, *args)

    def _obey(self, number):
        def order(name):
            return self.script / f"{number}.{name}"

        with open(self.script / "calls", "a") as calls:
            calls.write(f"{number} {os.getppid()}\n")
        if order("crash").exists() or order("crash-once").exists():
            order("crash-once").unlink(missing_ok=True)
            os.kill(os.getpid(), signal.SIGKILL)
        if order("hang").exists():
            ctypes.PyDLL(None).sleep(3600)  # keeps the GIL, as a stuck library would
        if order("stop").exists():
            os.kill(os.getpid(), signal.SIGSTOP)
        if order("raise").exists():
            raise ZeroDivisionError("scripted")
        while order("wait").exists():
            time.sleep(0.02)


class Script:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "calls").touch()

    def order(self, number, name):
        (path := self.folder / f"{number}.{name}").touch()
        return path

    def calls(self):
        """The numbers of the images that were started, in order."""
        return [number for number, _ in self._lines()]

    def workers(self):
        return {worker for _, worker in self._lines()}

    def forget(self):
        (self.folder / "calls").write_text("")

    def reached(self, number, times=1):
        """Wait until an image has been started so often, and return the worker that has it."""
        wait_until(lambda: self.calls().count(number) >= times)
        return [worker for called, worker in self._lines() if called == number][-1]

    def command(self, *arguments):
        """The command line with this script's method in place of the real ones."""
        program = "from tests.scripted import main; main()"
        return [sys.executable, "-c", program, *map(str, (self.folder, *arguments))]

    def _lines(self):
        lines = (self.folder / "calls").read_text().split("\n")[:-1]
        return [tuple(map(int, line.split())) for line in lines]


def main():
    from regionmill import cli
    from regionmill.proposer import Proposer

    Proposer.load = lambda settings: ScriptedProposer(sys.argv[1], **settings.as_dict())
    sys.exit(cli.main(sys.argv[2:]))


def die_while_writing(name, flag):
    """For `Client.run`: the first worker to write this file is killed before it can rename it."""
    replace = os.replace

    def replace_or_die(source, target):
        if str(target).endswith(name) and not os.path.exists(flag):
            Path(flag).touch()
            os.truncate(source, 10)
            os.kill(os.getpid(), signal.SIGKILL)
        replace(source, target)

    os.replace = replace_or_die


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


@contextmanager
def started(command, **options):
    """A process in a session of its own, killed with all its descendants at the end."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    process = subprocess.Popen(list(map(str, command)), cwd=ROOT, start_new_session=True, **options)
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finished(command, **options):
    """The exit status and the output of a command."""
    with started(command, **options) as process:
        output = process.communicate(timeout=PATIENCE)[0]
        return process.returncode, output


def survivors(process):
    """The live processes of the session that `started` made."""
    alive = []
    for other in psutil.process_iter():
        with suppress(psutil.Error, ProcessLookupError):
            if os.getsid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                alive.append(other)
    return alive


def free_ports(count):
    """From below the ephemeral range, so that no outgoing connection takes one meanwhile."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(20000, 32000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return sorted(ports)
