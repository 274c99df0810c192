"""What must stay unloaded, for quick starts and small loader workers."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("import regionmill.cli as c; c.build_parser()", {"numpy", "numba", "dask"}),
        ("import regionmill as r; r.open, r.ProposalDataset", {"dask", "onnxruntime", "torch"}),
        (
            "import numpy as n, regionmill as r; r.propose(n.zeros((9, 9, 3), 'uint8'))",
            {"dask", "torch", "huggingface_hub"},
        ),
    ],
)
def test_heavy_libraries_load_only_when_needed(program, unwanted):
    command = [sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"]
    assert not unwanted & set(subprocess.check_output(command, text=True).split())
