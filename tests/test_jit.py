import os
import subprocess
import sys

import numba.core.caching

from regionmill.jit import kernel

PROGRAM = """
import sys
import numpy as np
from regionmill.jit import kernel

@kernel
def first(values):
    return values[0]

assert all(first(np.array([7], dtype)) == 7 for dtype in sys.argv[1:])
print(sum(first.stats.cache_hits.values()))
"""


def test_processes_that_compile_at_once_leave_a_sound_cache(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, tmp_path / "program.py"]
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    dtypes = ["int8", "float32", "int64", "float64"]
    racers = [subprocess.Popen([*command, dtype], env=env) for dtype in dtypes]
    assert [racer.wait() for racer in racers] == [0] * 4
    assert len(list(tmp_path.rglob("*.nbc"))) == 4  # none wrote over another's code
    assert int(subprocess.check_output([*command, *dtypes], env=env)) >= 1


def test_a_kernel_runs_with_nowhere_to_cache(monkeypatch):
    def unwritable(_self):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", unwritable)
    assert kernel(lambda x: x + 1)(1) == 2
