import pickle
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from regionmill import RegionmillError, propose
from regionmill.methods import METHODS
from regionmill.models import backbone, check_destination, load_model, save_model, shipped
from regionmill.tasks.recipe import Model
from tests.helpers import scene

TINY = Model("gls", {"a": np.arange(600.0), "b/c": np.float32(2).reshape(())})


@pytest.mark.parametrize("name", METHODS)
def test_shipped_models_are_small_and_whole(name):
    assert shipped(name).stat().st_size < 10_000_000
    assert load_model(name).method == name


def test_a_model_comes_back_as_it_was_saved(tmp_path):
    save_model(TINY, tmp_path / "m")
    assert load_model("gls", tmp_path / "m").digest == TINY.digest
    with pytest.raises(RegionmillError, match="for the method gls, not for fast"):
        load_model("fast", tmp_path / "m")


def test_damage_is_refused_or_harmless(tmp_path):
    path = tmp_path / "m.npz"
    save_model(TINY, path)
    whole, refused = path.read_bytes(), 0
    flipped = (whole[:i] + bytes([whole[i] ^ 17]) + whole[i + 1 :] for i in range(0, len(whole), 3))
    for damaged in (b"", whole[:-40], pickle.dumps({}), *flipped):
        path.write_bytes(damaged)
        try:
            assert load_model("gls", path).digest == TINY.digest
        except RegionmillError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused > len(whole) / 6


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.savez(tmp_path / "m.npz", format=1, method="gls", digest="", a=np.array([{}], object))
    with pytest.raises(RegionmillError, match="not a regionmill model"):
        load_model("gls", tmp_path / "m.npz")


def test_training_replaces_nothing_but_a_model(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    save_model(TINY, tmp_path / "m.npz")
    for name in (".", "notes.txt", "notes.txt/m.npz"):
        with pytest.raises(RegionmillError):
            check_destination(tmp_path / name)
    check_destination(tmp_path / "m.npz")
    check_destination(tmp_path / "new/m.npz")


def test_a_model_that_is_replaced_is_kept_as_a_copy(tmp_path):
    other = Model(TINY.method, {"other": np.ones(2)})
    for model in (TINY, other, other):
        save_model(model, tmp_path / "m.npz")
    digests = {path.name: load_model(TINY.method, path).digest for path in tmp_path.iterdir()}
    assert digests == {"m.npz": other.digest, f"m.{TINY.digest[:12]}.npz": TINY.digest}


def test_another_networks_weights_are_no_backbone(tmp_path):
    with pytest.raises(RegionmillError, match="cannot read the facebook/dinov2-small weights"):
        backbone.with_backbone(TINY, str(tmp_path))
    save_file({"w": np.zeros(3)}, tmp_path / "model.safetensors")
    with pytest.raises(RegionmillError, match="not the weights of facebook/dinov2-small"):
        backbone.with_backbone(TINY, str(tmp_path))


def test_without_network_or_copy_the_error_says_what_to_do(monkeypatch):
    def offline(*_arguments):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(RegionmillError, match=r"could not be downloaded.*--backbone"):
        backbone.with_backbone(TINY)


@pytest.mark.parametrize(
    ("file", "digest", "array", "shape"),
    [
        ("fast", "4af38a8e28adcade", "scores", (65663,)),
        ("fast-v2", "47578db5d8112f77", "budget", (6,)),
        ("gls", "fae9daaa09ba59f9", "triplets", (1080, 3)),
    ],
)
def test_a_model_of_each_format_still_opens_and_works(file, digest, array, shape):
    """Those of format 1 were trained on `scene`'s pictures. Both of `fast` are pruned for size."""
    name = file.removesuffix("-v2")
    path = Path(__file__).parent / "fixtures" / f"{file}.npz"
    model = load_model(name, path)
    assert model.digest.startswith(digest)
    assert model[array].shape == shape
    pixels, instances = scene(9)
    masks = propose(pixels, name, None, model=path).masks()
    for truth in (instances == 1, instances == 2):
        assert max((mask & truth).sum() / (mask | truth).sum() for mask in masks) > 0.9
