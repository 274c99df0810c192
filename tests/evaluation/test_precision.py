"""Precision, F1 and AP against COCOeval, on small scenes where ties and crowds are common."""

import numpy as np
import pytest
from pycocotools import mask as mask_api
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import regionmill
from regionmill.regions.bits import pack
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from tests.datasets import put, rle
from tests.stores import store_of

SIZE = (4, 5)


def rectangles(rng, count):
    masks = np.zeros((count, *SIZE), bool)
    for mask in masks:
        (top, bottom), (left, right) = (np.sort(rng.integers(side, size=2)) for side in SIZE)
        mask[top : bottom + 1, left : right + 1] = True
    return masks


def random_case(seed, as_id):
    """A COCO file's content, and each image's proposals. Scores tie between images."""
    rng = np.random.default_rng(seed)
    truth = {"images": [], "annotations": [], "categories": [{"id": 2}, {"id": 1}], "info": {}}
    proposals = []
    for image_id in map(as_id, rng.permutation(12).tolist()):
        image = {"id": image_id, "file_name": f"{image_id}.jpg"}
        truth["images"].append(image | {"height": SIZE[0], "width": SIZE[1]})
        for mask in rectangles(rng, rng.integers(7)):
            entry = {"id": len(truth["annotations"]) + 1, "image_id": image_id}
            entry |= {"category_id": int(rng.integers(1, 3)), "iscrowd": int(rng.random() < 0.15)}
            entry |= {"segmentation": rle(mask), "bbox": mask_api.toBbox(rle(mask)).tolist()}
            truth["annotations"].append(entry | {"area": int(mask.sum())})
        masks = rectangles(rng, rng.choice([1, 5, 20, 130]))
        label_map = LabelMap.stretched(np.arange(20).reshape(SIZE), SIZE)
        scores = np.sort(rng.permutation(200)[: len(masks)] + 1)[::-1] / 256
        proposals.append(Proposals(label_map, pack(masks.reshape(-1, 20)), scores))
    return truth, proposals


def cocoeval(truth_path, entries, kind):
    truth = COCO(truth_path)
    oracle = COCOeval(truth, truth.loadRes(entries), {"mask": "segm", "box": "bbox"}[kind])
    oracle.params.useCats = 0
    oracle.params.maxDets = [100, 1000]
    oracle.params.areaRng = oracle.params.areaRng[:1]
    oracle.evaluate(), oracle.accumulate()
    aps = oracle.eval["precision"][:, :, 0, 0, 0].mean(axis=1)
    images = list(filter(None, oracle.evalImgs))
    matched = np.concatenate([one["dtMatches"][0][one["dtIgnore"][0] == 0] for one in images]) > 0
    precision, recall = matched.mean(), oracle.eval["recall"][0, 0, 0, 1]
    figures = {"precision": precision, "recall": recall, "f1": 2 / (1 / precision + 1 / recall)}
    return figures | {"ap": aps.mean(), "ap50": aps[0], "ap75": aps[5]}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(8))
def test_figures_equal_cocoevals(tmp_path, seed):
    truth, proposals = random_case(seed, as_id=str if seed % 2 else int)
    entries = [
        {"image_id": image["id"], "category_id": 1, "segmentation": mask, "score": score}
        for image, found in zip(truth["images"], proposals, strict=True)
        for mask, score in zip(found.rles(), found.scores.tolist(), strict=True)
    ]
    path = put(tmp_path / "truth.json", truth)
    store = store_of(tmp_path / "store", proposals, [i["file_name"] for i in truth["images"]])
    figures = regionmill.evaluate(store, path)
    assert regionmill.evaluate(put(tmp_path / "results.json", entries), path) == figures
    for kind in ("mask", "box"):
        expected = cocoeval(path, [dict(entry) for entry in entries], kind)
        assert figures["detection"][kind] == pytest.approx(expected, abs=1e-12)
