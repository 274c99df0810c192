"""What must stay unloaded, for quick starts and small loader workers."""

import graphlib
import subprocess
import sys

import grimp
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


def test_no_import_circle_even_behind_type_checking_or_in_a_function():
    imports = grimp.build_graph("regionmill", cache_dir=None)
    graph = {
        module: imports.find_modules_directly_imported_by(module) for module in imports.modules
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)
