"""The 8-bit DINOv2 graph, against the output of the network as its authors publish it."""

from pathlib import Path

import numpy as np
import pytest
from skimage import data

from regionmill.models.backbone import with_backbone
from regionmill.tasks.learned.budget import Budget
from regionmill.tasks.learned.patches import patch_features
from regionmill.tasks.recipe import Model

# From `transformers.Dinov2Model` in float32, on the 98x140 crop below: the hidden states after
# layers 8 and 12 under the final norm, for every third of the 70 patches.
REFERENCE = Path(__file__).parents[1] / "fixtures" / "dinov2.npy"


@pytest.mark.parametrize("method", ["deep"], indirect=True)
def test_the_graph_gives_the_published_networks_features(method):
    crop = np.ascontiguousarray(data.chelsea()[80:178, 150:290])
    grids = patch_features(crop, with_backbone(Model(method, {})), Budget(patches=70))
    ours = np.reshape(grids, (2, 70, -1))[:, ::3]
    theirs = np.load(REFERENCE).astype(np.float32)
    lengths = np.linalg.norm(ours, axis=2) * np.linalg.norm(theirs, axis=2)
    cosines = (ours * theirs).sum(axis=2) / lengths
    assert cosines.mean() > 0.95 and cosines.min() > 0.85
