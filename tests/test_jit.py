import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import sys
import numpy as np
from regionmill.jit import kernel, popcount, trailing_zeros

@kernel
def first(values):
    word = np.uint64(values[0])
    return popcount(word), trailing_zeros(word), trailing_zeros(np.uint64(0))

assert all(first(np.array([56], dtype)) == (3, 3, 64) for dtype in sys.argv[1:])
print(sum(first.stats.cache_hits.values()) if hasattr(first, "stats") else "plain Python")
"""


@pytest.fixture
def start(tmp_path):
    """Start a process that calls one kernel with each of some types, and prints its cache hits."""

    def start(*dtypes, prelude="", **variables):
        program = tmp_path / "program.py"
        if not program.exists():
            program.write_text(prelude + PROGRAM)
        env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), **variables}
        command = [sys.executable, "-B", program, *dtypes]
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)

    return start


def output(process):
    text = process.communicate()[0]
    assert process.returncode == 0
    return text.strip()


def test_processes_that_compile_at_once_leave_a_sound_cache(start):
    dtypes = ["int8", "float32", "int64"]
    racers = [start(dtype) for dtype in dtypes]
    assert [output(racer) for racer in racers] == ["0"] * 3
    assert output(start(*dtypes)) == "3"


def test_damage_costs_one_compilation(start, tmp_path):
    dtypes = ["int8", "int16", "int32", "int64"]
    output(start(*dtypes))
    indices, codes = (sorted(tmp_path.rglob(pattern)) for pattern in ("*.nbi", "*.nbc"))
    indices[0].write_bytes(b"")
    codes[1].write_bytes(codes[1].read_bytes()[:100])
    whole = codes[2].read_bytes()
    codes[2].write_bytes(whole[:500] + b"\xcc" * 200 + whole[700:])  # still a valid pickle
    assert output(start(*dtypes)) == "1"
    assert output(start(*dtypes)) == "4"


def test_a_kernel_runs_with_nowhere_to_cache(start, tmp_path):
    for name in ("cache", "__pycache__", "home"):
        (tmp_path / name).touch()  # a file where each folder would be
    home = str(tmp_path / "home")
    assert output(start("int8", HOME=home, XDG_CACHE_HOME=home)) == "0"
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_kernel_runs_when_its_code_cannot_be_saved(start, tmp_path):
    pytest.importorskip("resource")
    small_files = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    assert output(start("int8", prelude=small_files)) == "0"
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize("name", ["gls", "multicue"])
def test_a_method_runs_as_plain_python(name):
    program = f"""
from regionmill import propose
from tests.helpers import scene
assert len(propose(scene(size=(18, 24))[0], "{name}", 5, mask_nms=0.9).rles()) == 5
"""
    env = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    subprocess.run(
        [sys.executable, "-c", program], env=env, cwd=Path(__file__).parents[1], check=True
    )


def test_kernels_run_as_plain_python(start):
    assert output(start("int8", NUMBA_DISABLE_JIT="1")) == "plain Python"
