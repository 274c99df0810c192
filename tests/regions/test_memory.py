import numpy as np
import pytest

from regionmill import RegionmillError
from regionmill.regions import drawing, memory
from tests.helpers import random_proposals

MB = 1 << 20


def test_what_cannot_fit_is_refused_with_the_way_out(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 300 * MB)
    found = random_proposals(size=(4000, 6000), count=1000)
    with pytest.raises(RegionmillError, match=r"1,000 masks of 6000x4000.*22\.4 GiB.*rles\(\)"):
        found.masks()
    photo = np.broadcast_to(np.uint8(0), (4000, 6000, 3))
    with pytest.raises(RegionmillError, match=r"1,000 crops.*GiB.*--format crops"):
        found.crops(photo)
    with pytest.raises(RegionmillError, match=r"2,000 tiles.*Draw fewer"):
        drawing.tiles(np.zeros((37, 53, 3), np.uint8), random_proposals(count=2000))


@pytest.mark.parametrize(
    ("own", "folder", "limit_file", "stat"),
    [
        ("0::/", ".", "memory.max", "anon"),  # a container
        ("0::/slurm/job_1/step_0", "slurm/job_1", "memory.max", "anon"),  # a batch job
        ("3:cpu,cpuacct:/x\n2:memory:/docker/a", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_control_groups_limit_counts(tmp_path, monkeypatch, own, folder, limit_file, stat):
    (tmp_path / "slurm/job_1/step_0").mkdir(parents=True)
    (tmp_path / "slurm/job_1/step_0/memory.max").write_text("max\n")
    (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / folder / limit_file).write_text(f"{10 * MB}\n")
    (tmp_path / folder / "memory.stat").write_text(f"file {5 * MB}\n{stat} {4 * MB}\n")
    (tmp_path / "own").write_text(f"{own}\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.free_bytes() == 6 * MB
