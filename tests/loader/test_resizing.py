import numpy as np
import pytest
from PIL import Image

from regionmill.loader.resizing import resized


@pytest.mark.parametrize("seed", range(40))
def test_any_window_is_pillows_to_within_rounding(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, [4, 60, 900][seed % 3], 2).tolist()
    image = Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8))
    (x0, x1), (y0, y1) = (np.sort(rng.uniform(0, side, 2)) for side in (width, height))
    box = (0.0, 0.0, float(width), float(height)) if seed % 4 == 0 else (x0, y0, x1, y1)
    size, flip = tuple(rng.integers(1, 50, 2).tolist()), seed % 2 == 1

    expected = np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR, box), int)
    found = resized(image, box, size, flip)
    assert np.abs(found - (expected[:, ::-1] if flip else expected)).max() <= 1
