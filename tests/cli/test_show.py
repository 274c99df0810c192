import io

import numpy as np
import pytest
from PIL import Image

from regionmill.cli import main
from regionmill.regions import drawing
from regionmill.regions.bits import pack
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.storage.sources import open_source
from tests.datasets import file_bytes, put
from tests.helpers import GridProposer, random_proposals, scene
from tests.stores import store_from


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A grey picture with one bright corner, stored on its side."""
    monkeypatch.chdir(tmp_path)
    pixels = np.full((300, 400, 3), 100, np.uint8)
    pixels[:75, :100] = 200
    put(tmp_path / "images/a.png", file_bytes(pixels, orientation=6))
    put(tmp_path / "images/bad.png", b"")
    store_from("out.zarr", open_source("images"), GridProposer(orientation="stored"))
    return tmp_path


@pytest.mark.parametrize("key", ["a.png", "0"])
def test_a_stored_proposal_is_drawn_upright_on_its_pixels(folder, key):
    assert main(["show", "out.zarr", key, "--top-k", "1", "-o", "x.png"]) == 0
    assert main(["show", "out.zarr", key, "--top-k", "1", "-o", "x.png"]) == 0  # replaces its own
    picture = np.asarray(Image.open("x.png")).astype(int)
    assert picture.shape == (400, 300, 3)
    tinted = picture[:, :, 0] != picture[:, :, 1]
    assert tinted[25:98, 228:].all()
    assert not tinted[103:].any()
    assert not tinted[:, :222].any()
    assert picture[60, 270, 0] > 200


def test_objects_are_drawn_however_many(folder, capsys):
    assert main(["show", "out.zarr", "a.png", "--objects", "--min-confidence", "0"]) == 0
    assert "the top 16 objects" in capsys.readouterr().out


def test_a_store_of_one_image_needs_no_key(folder):
    (folder / "images/bad.png").unlink()
    store_from("one.zarr", open_source("images"), GridProposer())
    assert main(["show", "one.zarr"]) == 0
    assert (folder / "a.proposals.png").exists()


def test_an_image_is_proposed_for(folder):
    put(folder / "photo.jpg", file_bytes(scene()[0], "JPEG"))
    cheap = ["--method", "gls", "--superpixels", "fh", "--triplets", "0"]
    assert main(["show", "photo.jpg", "--grid", "--boxes", "--top-k", "2", *cheap]) == 0
    assert Image.open("photo.proposals.png").size == (652, 248)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["out.zarr"], "such as a.png"),
        (["out.zarr", "b.png"], "no image has the key"),
        (["out.zarr", "bad.png"], "empty file"),
        (["out.zarr", "a.png", "-o", "images/a.png"], "is the image itself"),
        (["out.zarr", "a.png", "-o", "images/bad.png"], "was not drawn by this command"),
        (["out.zarr", "a.png", "--method", "gls"], "not for a store"),
        (["images"], "no store"),
        (["gone.jpg"], "no such file"),
    ],
)
def test_refusals(folder, capsys, arguments, cause):
    assert main(["show", *arguments]) == 2
    assert cause in capsys.readouterr().err


def test_only_objects_may_be_more_than_the_limit(folder, capsys, monkeypatch):
    monkeypatch.setattr("regionmill.cli.show.MAX_COUNT", 12)
    assert main(["show", "out.zarr", "a.png", "--objects", "--min-confidence", "0"]) == 0
    assert main(["show", "out.zarr", "a.png", "--top-k", "all"]) == 2
    assert "at most 12" in capsys.readouterr().err


def test_a_small_thing_in_a_large_picture_stays_visible():
    cells = np.zeros((1200, 2400), np.uint16)
    cells[600:630, 900:930] = 1
    proposals = Proposals(
        LabelMap.stretched(cells, cells.shape), pack(np.array([[0, 1]], bool)), [1]
    )
    pixels = np.uint8(np.dstack([cells * 200] * 3))
    picture = drawing.overlay(pixels, proposals, boxes=True)
    assert picture.shape == pixels.shape
    assert len(np.unique(picture[602:628, 902:928].reshape(-1, 3), axis=0)) == 1  # only tinted
    assert picture[585:600, 900:930].any()  # its number
    tile = drawing.tiles(pixels, proposals)
    assert 40**2 < np.count_nonzero((tile == 200).all(axis=2)) < 60**2


def test_a_changed_image_is_never_shown(folder, capsys):
    put(folder / "images/a.png", scene(size=(300, 400))[0])
    assert main(["show", "out.zarr", "a.png"]) == 2
    assert "has changed" in capsys.readouterr().err


@pytest.mark.parametrize("size", [(1, 1), (9, 3000), (3000, 9), (37, 53)])
@pytest.mark.parametrize("count", [0, 12])
def test_any_shape_can_be_drawn(size, count):
    proposals = random_proposals(size=size, cells=(min(size[0], 5), min(size[1], 5)))[:count]
    assert Image.open(io.BytesIO(proposals._repr_png_())).format == "PNG"
    for draw in (drawing.overlay, drawing.tiles):
        assert draw(np.zeros((*size, 3), np.uint8), proposals, boxes=True).ndim == 3
