import re
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.measure import label

from regionmill import propose
from regionmill.evaluation.recall import score
from regionmill.models import load_model
from regionmill.storage.truth import labelled
from regionmill.tasks.multicue.candidates import MAX_REGIONS
from tests.helpers import scene

ROOT = Path(__file__).parents[2]
FIXTURE = ROOT / "tests" / "fixtures" / "multicue.npz"


def best_ious(proposals, instances):
    masks, objects = proposals.masks()[:, None], np.stack([instances == 1, instances == 2])
    return ((masks & objects).sum(axis=(2, 3)) / (masks | objects).sum(axis=(2, 3))).max(axis=0)


@pytest.mark.parametrize("color_seeds", [True, False])
def test_painted_objects_are_found(color_seeds):
    pixels, instances = scene()
    proposals = propose(pixels, "multicue", 10, color_seeds=color_seeds)
    assert best_ious(proposals, instances).min() > 0.9


def test_proposals_are_distinct_connected_and_in_one_order():
    pixels = scene(size=(60, 80))[0] // 4 + np.arange(80, dtype=np.uint8)[:, None] * 2
    every = propose(pixels, "multicue", None)
    assert len(np.unique(every.bits, axis=0)) == len(every) > 10
    assert all(label(mask, connectivity=1).max() == 1 for mask in every.masks())
    assert (np.diff(every.scores) < 0).all()
    assert ((every.predicted_iou >= 0) & (every.predicted_iou <= 1)).all()
    assert all(propose(pixels, "multicue", k) == every[:k] for k in (1, 7, 10_000))

    unbiased = propose(pixels, "multicue", None, color_seeds=False)
    assert set(map(bytes, unbiased.bits)) < set(map(bytes, every.bits))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(1, 1), (1, 2), (3, 3), (2, 512), (512, 1), (9, 3000), (40, 50)])
@pytest.mark.parametrize("levels", [1, 256])
def test_odd_images_have_proposals(size, levels):
    pixels = np.random.default_rng(0).integers(0, levels, (*size, 3), np.uint8)
    proposals = propose(pixels, "multicue")
    assert proposals.size == size
    assert proposals.areas.max() == size[0] * size[1]
    assert np.isfinite(proposals.predicted_iou).all()


def test_a_mosaic_gives_a_bounded_pool():
    tiles = np.random.default_rng(0).integers(0, 256, (36, 48, 3), np.uint8)
    assert len(propose(tiles.repeat(8, axis=0).repeat(8, axis=1), "multicue", None)) == MAX_REGIONS


def test_a_model_of_the_first_format_still_opens_and_works():
    """It was trained on six of `scene`'s pictures, its contours too."""
    model = load_model("multicue", FIXTURE)
    assert model.digest.startswith("b1bf2a93c9a630f8")
    assert model["weights"] == pytest.approx([1.58, 0.18, 1.376, 0.001, 1.005, 0.0], abs=1e-3)
    pixels, instances = scene(9)
    assert best_ious(propose(pixels, "multicue", 10, model=FIXTURE), instances).min() > 0.9


def test_a_model_with_calibrated_cues_still_opens_and_works():
    """It was trained on six of `scene`'s pictures, from scratch."""
    path = FIXTURE.with_name("multicue-2.npz")
    assert load_model("multicue", path).digest.startswith("8a19ae03e6aa9a78")
    pixels, instances = scene(9)
    assert best_ious(propose(pixels, "multicue", 10, model=path), instances).min() > 0.9


@pytest.mark.parametrize("name", ["gls", "multicue"])
@pytest.mark.parametrize(("resolution", "least"), [(64, 0.75), (200, 0.9), (1024, 0.95)])
def test_objects_are_found_at_any_resolution(name, resolution, least):
    pixels, instances = scene(size=(384, 512))
    assert best_ious(propose(pixels, name, 30, resolution=resolution), instances).min() > least


def test_the_pages_example_runs(tmp_path, monkeypatch, capsys):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/multicue.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Image.fromarray(scene()[0]).save("photo.jpg")
    exec(code, {})
    assert "[" in capsys.readouterr().out


def test_quality_on_real_images(shared_data):
    horses = labelled(shared_data / "horses/test/images", shared_data / "horses/test/masks")
    for examples, floor in ((horses, 0.7), (labelled(shared_data / "voc", split="val"), 0.3)):
        total = score((propose(e.pixels, "multicue", 30), e.objects) for e in islice(examples, 15))
        assert total.figures("mask", 30)["abo"] > floor
