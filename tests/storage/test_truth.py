import pickle

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as mask_api
from pycocotools.coco import COCO

from regionmill.errors import RegionmillError
from regionmill.storage import coco_masks
from regionmill.storage.sources import open_source
from regionmill.storage.truth import Truth, labelled, match, open_truth
from tests.datasets import (
    CLASSES,
    SIZE,
    edit_json,
    file_bytes,
    put,
    rle,
    tight_box,
    write_coco,
    write_voc,
    xml,
)
from tests.helpers import scene

PIXELS, INSTANCES = scene(0, SIZE)
MASKS = np.stack([INSTANCES == 1, INSTANCES == 2])
BOXES = [tight_box(mask) for mask in MASKS]


def first(location, **options):
    return pickle.loads(pickle.dumps(open_truth(location, **options).label(0))).load()


def test_voc_has_masks_void_classes_and_difficult(tmp_path):
    objects = first(write_voc(tmp_path))
    assert np.array_equal(objects.masks(), MASKS)
    assert (objects.classes, objects.difficult.tolist()) == (CLASSES, [False, True])
    assert objects.boxes.tolist() == BOXES
    assert objects.void.sum() == objects.void[:2].size
    assert open_truth(tmp_path, split="val").names == ["s1", "s2", "s3"]


def test_an_instance_that_is_absent_does_not_shift_the_classes(tmp_path):
    put(write_voc(tmp_path) / "SegmentationObject/s0.png", INSTANCES & 2)
    assert first(tmp_path).classes == ("box",)


def test_a_detection_split_and_a_folder_of_xml_give_boxes(tmp_path):
    (write_voc(tmp_path) / "SegmentationObject/s3.png").unlink()
    for truth in (open_truth(tmp_path, split="all"), open_truth(tmp_path / "Annotations")):
        objects = truth.label(truth.names.index("s0")).load()
        assert (truth.has_masks, len(truth.names), objects.patches) == (False, 4, None)
        assert objects.boxes.tolist() == BOXES


CLEAN = xml([("café", True, (4, 5, 20, 30))])


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        '\n<?xml version="1.0"?>\n' + CLEAN,
        ('<?xml version="1.0" encoding="ISO-8859-1"?>' + CLEAN).encode("latin-1"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(">5<", ">\n 5.0 <").replace("café", " café\n").replace(">1<", ">True<"),
        CLEAN.replace("<annotation>", '<annotation xmlns="urn:voc">').replace("xmin", "XMin"),
        CLEAN.replace("<name>", "<part><name>hand</name><bndbox/></part><name>"),
    ],
    ids=range(7),
)
def test_xml_as_people_save_it(tmp_path, content):
    objects = first(put(tmp_path / "a.XML", content).parent)
    assert (objects.classes, objects.boxes.tolist()) == (("café",), [[4, 5, 20, 30]])
    assert objects.difficult.tolist() == [True]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN[:-20], "not valid XML"),
        (CLEAN.replace(">20<", ">2,0<"), "xmax> should be a number, not '2,0'"),
        (CLEAN.replace("<ymax>30</ymax>", ""), "no <bndbox/ymax>"),
        ("<html/>", "not a VOC annotation"),
    ],
    ids=range(4),
)
def test_bad_xml(tmp_path, content, cause):
    with pytest.raises(RegionmillError, match=f"a.xml: .*{cause}"):
        first(put(tmp_path / "a.xml", content).parent)


DISC = MASKS[0].astype(np.uint8)


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (DISC, MASKS[:1]),
        (DISC * 255, MASKS[:1]),
        (MASKS[0], MASKS[:1]),
        (np.dstack([DISC * 255] * 3), MASKS[:1]),
        (np.dstack([DISC * 0] * 3 + [DISC * 255]), MASKS[:1]),
        (INSTANCES, MASKS),
        (np.uint8([0, 128, 255])[INSTANCES], MASKS),
        (np.uint16([0, 255, 26001])[INSTANCES], MASKS),
        (np.uint8([[0, 0, 0], [0, 200, 0], [90, 0, 9]])[INSTANCES], MASKS),
        (DISC * 0, MASKS[:0]),
    ],
    ids=range(10),
)
def test_mask_files(tmp_path, mask, expected):
    objects = first(put(tmp_path / "a.png", mask).parent)
    assert np.array_equal(objects.masks(), expected)
    assert objects.void is None


def test_soft_edges_are_not_instances_and_255_beside_ids_is_void(tmp_path):
    soft = cv2.GaussianBlur(DISC * 255, (5, 5), 1)
    assert np.array_equal(first(put(tmp_path / "a.png", soft).parent).masks(), [soft >= 128])
    objects = first(put(tmp_path / "a.png", np.uint8([255, 1, 2])[INSTANCES]).parent)
    assert np.array_equal(objects.masks(), MASKS)
    assert np.array_equal(objects.void, INSTANCES == 0)


@pytest.mark.parametrize("content", [PIXELS, Image.fromarray(PIXELS).convert("L"), b"\x89PNG"])
def test_what_is_no_mask_is_refused(tmp_path, content):
    with pytest.raises(RegionmillError, match=r"a\.png: not a"):
        first(put(tmp_path / "a.png", content).parent)


def test_coco_has_no_crowds_and_may_be_boxes_only(tmp_path):
    path = write_coco(tmp_path)
    objects = first(path)
    assert np.array_equal(objects.masks(), MASKS)
    assert (objects.classes, objects.boxes.tolist()) == (CLASSES, BOXES)
    edit_json(path, lambda c: c["annotations"][0].pop("segmentation"))
    assert first(path).has_mask.tolist() == [False, True]
    edit_json(path, lambda c: [entry.update(segmentation=[]) for entry in c["annotations"]])
    assert not open_truth(path).has_masks
    assert (first(path).patches, first(path).boxes.tolist()) == (None, BOXES)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(20))
def test_every_form_of_segmentation_agrees_with_pycocotools(seed):
    rng = np.random.default_rng(seed)
    size = tuple(rng.integers(1, 300, 2).tolist())
    polygons = [(rng.random(2 * rng.integers(3, 9)) * max(size)).tolist() for _ in range(2)]
    mask = mask_api.decode(mask_api.merge(mask_api.frPyObjects(polygons, *size))).astype(bool)
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    plain = {"size": size, "counts": np.diff([0, *changes, mask.size]).tolist()}
    for segmentation in ([*polygons, [1, 1, 2, 2]], rle(mask), plain):
        patch = coco_masks.as_patch(coco_masks.outline(segmentation), size)
        left, top, right, bottom = patch.box
        assert np.array_equal(patch.pixels, mask[top:bottom, left:right])
        assert patch.area == mask.sum()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"segmentation": rle(MASKS[0][1:])}, "size is 64x47"),
        ({"segmentation": {"size": SIZE, "counts": "0o"}}, "does not add up"),
        ({"segmentation": {"size": SIZE, "counts": [5, 10**6]}}, "does not add up"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "polygon"),
        ({"segmentation": [[1, 2, 3, 4, 5, 1e9]]}, "polygon"),
        ({"bbox": [1, 2, -3, 4]}, "bbox"),
    ],
)
def test_bad_coco_annotations(tmp_path, fields, cause):
    path = edit_json(write_coco(tmp_path), lambda c: c["annotations"][0].update(fields))
    with pytest.raises(RegionmillError, match=f"val.json: an annotation of s0.jpg .*{cause}"):
        first(path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_real_coco_masks_equal_pycocotools(shared_data):
    path = shared_data / "coco/annotations/instances_val.json"
    truth, oracle = open_truth(path), COCO(path)
    for index, image_id in enumerate(truth.ids[:12]):
        entries = oracle.loadAnns(oracle.getAnnIds(image_id, iscrowd=False))
        for ours, entry in zip(truth.label(index).load().masks(), entries, strict=True):
            assert np.array_equal(ours, oracle.annToMask(entry))


def matched(names, keys):
    return match(Truth("truth", True, names, None), keys).indices.tolist()


def test_names_match_without_extension_or_leading_folders():
    assert matched(["b", "a", "v1.2"], ["x/a.JPG", "c.jpg", "b", "v1.2"]) == [1, -1, 0, 2]
    assert matched(["x/1", "y/1"], ["top/y/1.jpg", "x/1.png", "z/1.jpg"]) == [1, 0, -1]
    assert matched(["n1/a"], ["train.tar/n1.tar/a.JPEG"]) == [0]
    assert matched(["a.png", "a.jpg"], ["a.jpg", "a.png"]) == [1, 0]
    assert matched(["a.png", "a.jpg"], ["x/a.jpg", "x/a.png"]) == [1, 0]
    assert matched(["a"], ["old/a.jpg", "a.jpg"]) == [-1, 0]
    assert matched(["cafe\u0301"], ["caf\xe9.jpg"]) == [0]


@pytest.mark.parametrize(
    ("names", "keys", "cause"),
    [
        (
            ["b"],
            ["a.jpg"],
            "matches no image: it has names like b, the images like a.jpg",
        ),
        (["a"], ["x/a.jpg", "y/a.jpg"], "a could be the truth of both x/a.jpg and y/a.jpg"),
        (["x/a", "y/a"], ["a.jpg"], "both x/a and y/a could be the truth of a.jpg"),
    ],
)
def test_doubtful_matches_are_refused(names, keys, cause):
    with pytest.raises(RegionmillError, match=cause):
        matched(names, keys)


def test_a_mask_of_another_size_is_found_before_the_work(tmp_path):
    put(write_voc(tmp_path) / "JPEGImages/s1.jpg", b"")
    source = open_source(tmp_path)
    match(open_truth(tmp_path), source.keys).check(source)
    put(tmp_path / "SegmentationObject/s2.png", INSTANCES[1:])
    with pytest.raises(RegionmillError, match=r"s2\.png: .* 64x47, but the image s2 is 64x48"):
        match(open_truth(tmp_path), source.keys).check(source)


def test_boxes_drawn_on_a_smaller_copy_are_scaled(tmp_path):
    objects = first(put(tmp_path / "a.xml", CLEAN).parent)
    assert objects.fitted((96, 128)).boxes.tolist() == [[8, 10, 40, 60]]
    assert objects.fitted((96, 64)) is None


def test_labelled_pairs_pixels_with_objects_in_one_frame(tmp_path):
    put(tmp_path / "images/stored.png", file_bytes(PIXELS, orientation=6))
    put(tmp_path / "images/upright.png", file_bytes(np.rot90(PIXELS).copy(), orientation=6))
    put(tmp_path / "images/unlabelled.png", PIXELS)
    put(tmp_path / "masks/stored.png", INSTANCES), put(tmp_path / "masks/upright.png", INSTANCES)
    examples = list(pickle.loads(pickle.dumps(labelled(tmp_path / "images", tmp_path / "masks"))))
    assert [example.key for example in examples] == ["stored.png", "upright.png"]
    for _, pixels, objects in examples:
        assert np.array_equal(pixels, PIXELS)
        assert np.array_equal(objects.masks(), MASKS)
