import json
import re

import numpy as np

import regionmill
from regionmill import cli
from regionmill.demo import tour as demo
from regionmill.demo.scenes import synthetic_scene


def test_scenes_are_seeded_and_every_object_shows():
    for seed in range(demo.SCENES):
        pixels, instances = synthetic_scene(seed)
        assert pixels.shape == (*instances.shape, 3)
        assert instances.max() >= 2 and np.bincount(instances.ravel()).min() > 500
    assert np.array_equal(pixels, synthetic_scene(seed)[0])


def test_the_demo_runs_over_an_earlier_one(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "SCENES", 2)
    out = tmp_path / "regionmill-demo"
    demo._prepare(out)
    (out / "scenes.zarr").mkdir()
    (out / "scenes.zarr/zarr.json").write_text("a store made with other weights")
    (out / "notes.txt").write_text("mine")

    assert cli.main(["demo", "--method", "gls"]) == 0
    said = capsys.readouterr().out
    assert "synthetic" in said and str(out) in said
    assert float(re.search(r"top 1,000 +([\d.]+)", said)[1]) > 0.8
    assert regionmill.open(out / "photos.zarr").keys == sorted(demo.PHOTOS)
    assert len(list((out / "pictures").iterdir())) == len(demo.PHOTOS)
    assert all(json.loads(path.read_text()) for path in (out / "rle").glob("*.json"))
    assert (out / "report.html").exists() and (out / "notes.txt").read_text() == "mine"


def test_a_folder_of_something_else_is_refused(tmp_path, capsys):
    (tmp_path / "photos.zarr").mkdir()
    assert cli.main(["demo", str(tmp_path)]) == 2
    assert "something other than a demo" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["photos.zarr"]
