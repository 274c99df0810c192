"""Fill Numba's cache with what a run needs, so that no worker has to compile."""

from skimage import data

import regionmill
from regionmill.regions.compaction import compacted
from regionmill.regions.overlap import Patch, mask_ious

for method in ("fast", "gls", "multicue"):
    proposals = regionmill.propose(data.astronaut(), method, min_area=20, mask_nms=0.9)
    proposals.rles()
    compacted(proposals.label_map, proposals.bits)
    mask_ious(proposals, [Patch.of(proposals.mask(0))])
regionmill.propose(data.astronaut(), resolution=1024, objects=True)
