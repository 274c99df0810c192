import numpy as np
import pytest
from PIL import Image

from regionmill import RegionmillError
from tests.helpers import random_proposals, scene


@pytest.mark.parametrize("background", [True, False])
def test_crops_are_the_boxes_of_the_image(background):
    pixels, found = scene(size=(37, 53))[0], random_proposals(superpixels=187)
    crops = found.crops(pixels, background=background)
    for crop, (x0, y0, x1, y1), mask in zip(crops, found.boxes, found.masks(), strict=True):
        whole = pixels if background else pixels * mask[..., None]
        assert np.array_equal(crop, whole[y0:y1, x0:x1])
        assert not np.shares_memory(crop, pixels)


def test_a_file_is_cropped_in_the_frame_of_its_proposals(tmp_path):
    pixels, found = scene(size=(37, 53))[0], random_proposals(count=1)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "x.png", exif=exif)
    for image in (tmp_path / "x.png", Image.open(tmp_path / "x.png"), pixels.transpose(2, 0, 1)):
        assert np.array_equal(found.crops(image), found.crops(pixels))
    with pytest.raises(RegionmillError, match="same orientation"):
        found.crops(tmp_path / "x.png", orientation="stored")
    with pytest.raises(RegionmillError, match=r"none\.png: No such file"):
        found.crops(tmp_path / "none.png")
