"""Labels as labelling tools, public data sets and SAM write them."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

import regionmill
from regionmill.errors import RegionmillError
from regionmill.evaluation.table import recall_table
from regionmill.storage.truth import labelled, match, open_truth
from tests.datasets import SIZE, edit_json, put, rle, tight_box, write_coco, write_voc, xml
from tests.helpers import scene

PIXELS, INSTANCES = scene(0, SIZE)
MASKS = np.stack([INSTANCES == 1, INSTANCES == 2])
BOXES = [tight_box(mask) for mask in MASKS]
SQUARE = {"segmentation": [[5, 5, 25, 5, 25, 25, 5, 25]]}


def first(location, **options):
    return open_truth(location, **options).label(0).load()


def same_masks(objects, expected):
    return sorted(map(bytes, objects.masks())) == sorted(map(bytes, expected))


def coco_file(path, annotations, **image):
    """One image, and annotations with none of the optional fields."""
    images = [{"id": 1, "file_name": "a.png", "height": SIZE[0], "width": SIZE[1]} | image]
    return put(path, {"images": images, "annotations": [{"image_id": 1} | a for a in annotations]})


def square_results(folder):
    masks = np.zeros((2, *SIZE), bool)
    masks[0, 5:25, 5:25] = masks[1, 20:40, 35:60] = True
    entries = [{"image_id": 1, "score": 1 - n / 2, "segmentation": rle(masks[n])} for n in (0, 1)]
    return put(folder / "results.json", entries)


def test_crowds_are_counted_and_can_be_kept(tmp_path, capsys):
    path = write_coco(tmp_path)
    figures = regionmill.evaluate(path, path)
    assert (figures["objects"], figures["crowds_skipped"]) == (8, 4)
    assert "--keep-crowds" in recall_table(figures)
    assert regionmill.evaluate(path, path, keep_crowds=True)["objects"] == 12
    assert len(labelled(path, keep_crowds=True)[0].objects) == 3
    assert len(labelled(path)[0].objects) == 2
    assert "Left out 4 crowds" in capsys.readouterr().err
    edit_json(path, lambda c: [entry.update(iscrowd=1) for entry in c["annotations"]])
    with pytest.raises(RegionmillError, match="only 12 crowds, which --keep-crowds"):
        regionmill.evaluate(path, path)


@pytest.mark.parametrize(
    "outline",
    [None, [], [[]], [[35, 20, 60, 40]], [[35, 20, 45, 20, 60, 20]], rle(np.zeros(SIZE)), {}],
    ids=range(7),
)
def test_a_box_beside_polygons_is_in_the_box_figures_only(tmp_path, outline):
    box, point = {"segmentation": outline, "bbox": [35, 20, 25, 20]}, {"bbox": [3, 3, 0, 0]}
    truth = coco_file(tmp_path / "truth.json", [SQUARE, box, point, {"caption": "two things"}])
    figures = regionmill.evaluate(square_results(tmp_path), truth)
    counts = [figures[name] for name in ("objects", "objects_without_masks", "shapeless_skipped")]
    assert counts == [2, 1, 2]
    for kind in ("mask", "box"):
        assert figures[kind]["all"]["abo"] == figures["detection"][kind]["f1"] == 1
    put(tmp_path / "a.png", PIXELS)
    assert labelled(truth)[0].objects.boxes.tolist() == [[5, 5, 25, 25]]


@pytest.mark.parametrize("size", [None, 0])
def test_polygons_need_no_stated_size(tmp_path, size):
    overhanging = {"segmentation": [[35, 20, 90, 20, 90, 40, 35, 40]]}
    truth = coco_file(tmp_path / "truth.json", [SQUARE, overhanging], width=size, height=size)
    figures = regionmill.evaluate(square_results(tmp_path), truth)
    assert figures["mask"]["all"]["abo"] == pytest.approx((1 + 25 / 29) / 2)
    put(tmp_path / "a.png", PIXELS)
    assert labelled(truth)[0].objects.masks().sum((1, 2)).tolist() == [400, 580]


@pytest.mark.parametrize("area", [None, 0, float("nan")])
def test_an_area_that_is_none_is_measured(tmp_path, area):
    assert first(coco_file(tmp_path / "a.json", [SQUARE | {"area": area}])).areas.tolist() == [400]


def test_ids_keep_their_json_type(tmp_path):
    path = coco_file(tmp_path / "truth.json", [SQUARE | {"category_id": 3}], id="1")
    truth = open_truth(edit_json(path, lambda c: c.update(categories=[{"id": "3", "name": "x"}])))
    assert (truth.ids, truth.category_id, truth.label(0).load().classes) == (["1"], "3", ("x",))


def test_a_nul_in_a_file_name_is_refused(tmp_path):
    with pytest.raises(RegionmillError, match=r"truth\.json: .* NUL"):
        open_truth(coco_file(tmp_path / "truth.json", [SQUARE], file_name="a\0.png"))


@pytest.mark.parametrize("name", ["/data/upload/1/a.png", "..\\..\\media\\upload\\4\\a.png"])
def test_file_names_with_another_machines_folders(tmp_path, name, caplog):
    truth = open_truth(coco_file(tmp_path / "truth.json", [SQUARE], file_name=name))
    assert match(truth, ["images/b.png", "images/a.png"]).indices.tolist() == [-1, 0]
    assert "file names alone" in caplog.text
    with pytest.raises(RegionmillError, match="could be the truth of both"):
        match(truth, ["x/a.png", "y/a.png"])


def test_another_splits_images_are_not_matched_by_file_name(tmp_path):
    truth = open_truth(coco_file(tmp_path / "truth.json", [SQUARE], file_name="train/a.png"))
    with pytest.raises(RegionmillError, match="matches no image"):
        match(truth, ["val/a.png"])


def test_another_clips_frames_are_not_matched_by_file_name(tmp_path):
    truth = open_truth(coco_file(tmp_path / "truth.json", [SQUARE], file_name="clipA/0001.png"))
    with pytest.raises(RegionmillError, match=r"may be another picture than clipB/0001\.png"):
        match(truth, ["clipB/0001.png"])


@pytest.mark.parametrize("flag", [1, 1.0, True, "1", "TRUE"])
def test_a_crowd_however_it_is_marked(tmp_path, flag):
    assert len(first(coco_file(tmp_path / "a.json", [SQUARE, SQUARE | {"iscrowd": flag}]))) == 1


def test_lvis_names_come_from_the_urls(tmp_path):
    path = coco_file(tmp_path / "lvis.json", [SQUARE], file_name=None, coco_url="x://y/val17/1.jpg")
    assert match(open_truth(path), ["train17/1.jpg", "val17/1.jpg"]).indices.tolist() == [-1, 0]
    assert match(open_truth(path), ["1.jpg"]).indices.tolist() == [0]


@pytest.mark.parametrize("marks_things", [True, False])
def test_panoptic_things_are_objects(tmp_path, marks_things):
    colours = np.uint8([[9, 0, 0], [7, 1, 0], [0, 0, 2]])
    ids = [9, 7 + 256, 2 * 65536]
    segments = [{"id": one, "category_id": min(n, 1)} for n, one in enumerate(ids)]
    path = coco_file(tmp_path / "pan.json", [{"file_name": "a.png", "segments_info": segments}])
    categories = [{"id": 0, "isthing": 0}, {"id": 1, "isthing": int(marks_things)}]
    edit_json(path, lambda content: content.update(categories=categories))
    with pytest.raises(RegionmillError, match="panoptic truth, whose PNGs belong in"):
        open_truth(path)
    put(tmp_path / "pan/a.png", colours[INSTANCES])
    objects = first(path)
    assert np.array_equal(objects.masks(), MASKS if marks_things else [INSTANCES == 0, *MASKS])
    assert objects.skipped["stuff_skipped"] == marks_things


def test_voc_masks_in_rgb_keep_their_order_and_void(tmp_path):
    colours = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0]])[INSTANCES]
    colours[:2] = 224, 224, 192
    put(write_voc(tmp_path) / "SegmentationObject/s0.png", colours)
    objects = first(tmp_path)
    assert np.array_equal(objects.masks(), MASKS)
    assert (objects.classes, objects.void.sum()) == (("disc", "box"), 2 * SIZE[1])


def test_instances_that_the_xml_does_not_list_in_order(tmp_path):
    put(tmp_path / "SegmentationObject/a.png", INSTANCES)
    put(tmp_path / "Annotations/a.xml", xml([("box", False, BOXES[1])]))
    assert first(tmp_path).classes == ("object", "box")


def test_overlapping_instances_that_the_xml_lists_in_another_order(tmp_path):
    ids = np.zeros(SIZE, np.uint8)
    ids[20:45, 5:60], ids[2:30, 25:35] = 1, 2
    put(tmp_path / "SegmentationObject/a.png", ids)
    listed = [("rider", False, tight_box(ids == 2)), ("horse", False, tight_box(ids == 1))]
    put(tmp_path / "Annotations/a.xml", xml(listed))
    assert first(tmp_path).classes == ("horse", "rider")


def test_a_root_with_classes_only_is_named_as_that(tmp_path):
    put(tmp_path / "JPEGImages/a.png", PIXELS), put(tmp_path / "SegmentationClass/a.png", INSTANCES)
    with pytest.raises(RegionmillError, match="masks of classes"):
        open_truth(tmp_path)


def test_one_corner_at_zero_shows_that_a_set_counts_from_zero(tmp_path):
    put(tmp_path / "Annotations/a.xml", xml([("cat", False, (4, 5, 20, 30))]))
    assert first(tmp_path).boxes.tolist() == [[4, 5, 20, 30]]
    put(tmp_path / "Annotations/b.xml", xml([("cat", False, (-1, 5, 20, 30))]))
    assert first(tmp_path).boxes.tolist() == [[5, 6, 20, 30]]
    put(tmp_path / "decimal/a.xml", xml([("cat", False, (4.0, 5.0, 20.5, 30.0))]))
    assert first(tmp_path / "decimal").boxes.tolist() == [[5, 6, 20.5, 30]]


def painted(*colours):
    return np.uint8(colours)[INSTANCES]


def wide_png(*colours):
    return cv2.imencode(".png", np.uint16(colours)[INSTANCES])[1].tobytes()


@pytest.mark.parametrize(
    ("mask", "count"),
    [
        (painted([68, 1, 84, 255], [32, 144, 140, 255], [253, 231, 36, 255]), 2),
        (painted([255, 255, 255], [255, 0, 0], [0, 0, 255]), 2),
        (painted([255, 255, 255], [255, 0, 0], [0, 0, 0]), 2),
        (painted([0, 0, 128], [255, 0, 0], [0, 99, 0]), 2),
        (painted(255, 0, 255), 1),
        (painted(255, 50, 100), 2),
        (painted([255, 255, 255, 0], [0, 0, 0, 255], [255, 255, 255, 0]), 1),
        (painted([0, 0, 0, 0], [0, 0, 0, 255], [200, 0, 0, 255]), 2),
        (painted([0, 0, 0, 255], [9, 0, 0, 255], [0, 0, 0, 0]), 1),
        (painted([0, 0], [1, 255], [2, 255]), 2),
        (wide_png([0, 0, 0], [1, 1, 1], [2, 2, 2]), 2),
        (wide_png([0, 0, 0], [0, 0, 300], [0, 0, 301]), 2),
        (Image.fromarray(painted([0, 0, 0], [255, 0, 0], [0, 255, 0])).quantize(3), 2),
    ],
    ids=range(13),
)
def test_backgrounds_and_channels_of_masks(tmp_path, mask, count):
    assert same_masks(first(put(tmp_path / "a.png", mask).parent), MASKS[:count])


def test_a_close_up_among_ordinary_masks_is_not_inverted(tmp_path):
    put(tmp_path / "a.png", painted(255, 0, 255)), put(tmp_path / "b.png", painted(0, 255, 0))
    assert same_masks(first(tmp_path), [~MASKS[0]])


@pytest.mark.parametrize("resampling", ["BOX", "BILINEAR", "LANCZOS"])
@pytest.mark.parametrize(
    "colours",
    [
        [(0, 0, 0), (255, 0, 0), (0, 0, 0)],
        [(0, 0, 0), (255, 0, 0), (128, 0, 0)],
        [(255, 255, 255), (200, 30, 0), (0, 90, 250)],
        [(0, 0, 0, 0), (255, 0, 0, 255), (0, 255, 0, 255)],
        [0, 200, 0],
    ],
    ids=range(5),
)
def test_anti_aliased_masks(tmp_path, colours, resampling):
    instances = scene(0, (384, 512))[1]
    large = Image.fromarray(np.uint8(colours)[instances])
    objects = first(
        put(tmp_path / "a.png", large.resize((128, 96), Image.Resampling[resampling])).parent
    )
    assert len(objects) == len(set(colours)) - 1
    for instance in range(1, len(objects) + 1):
        wanted, found = instances[2::4, 2::4] == instance, objects.masks()
        assert ((found & wanted).sum((1, 2)) / (found | wanted).sum((1, 2))).max() > 0.9


def test_thin_and_tiny_instances_are_no_soft_edges(tmp_path):
    ids = painted(0, 100, 200)
    ids[1, 5:40], ids[45, 3] = 50, 150
    assert len(first(put(tmp_path / "a.png", ids).parent)) == 4


@pytest.mark.parametrize("folder", ["masks", "photos"])
@pytest.mark.parametrize("suffix", ["_mask", "-Mask", ".seg"])
def test_masks_with_a_suffix_apart_from_or_beside_their_photos(tmp_path, folder, suffix):
    put(tmp_path / "photos/a.png", PIXELS), put(tmp_path / f"{folder}/a{suffix}.png", INSTANCES)
    [example] = labelled(tmp_path / "photos", tmp_path / folder)
    assert example.key == "a.png"
    assert same_masks(example.objects, MASKS)


def test_a_photo_may_itself_end_in_mask(tmp_path):
    put(tmp_path / "face_mask.png", INSTANCES)
    assert match(open_truth(tmp_path), ["face_mask.jpg"]).indices.tolist() == [0]
    put(tmp_path / "hat.png", INSTANCES)
    assert match(open_truth(tmp_path), ["face_mask.jpg", "hat.jpg"]).indices.tolist() == [0, 1]


@pytest.mark.parametrize("with_image", [True, False])
def test_sams_masks_beside_their_photos_are_truth(tmp_path, with_image):
    masks = [{"segmentation": rle(mask), "bbox": [0, 0, 1, 1]} for mask in MASKS]
    content = {"image": {"file_name": "a.png"}, "annotations": masks} if with_image else masks
    put(tmp_path / "x/a.png", PIXELS)
    put(tmp_path / ("x/sa_1.json" if with_image else "x/a.json"), json.dumps(content))
    [example] = labelled(tmp_path)
    assert np.array_equal(example.objects.masks(), MASKS)
    assert example.objects.boxes.tolist() == BOXES


def test_folders_of_other_forms_are_named(tmp_path):
    put(tmp_path / "sam/a/0.png", MASKS[0]), put(tmp_path / "sam/a/metadata.csv", "id")
    with pytest.raises(RegionmillError, match="--convert-to-rle"):
        open_truth(tmp_path / "sam")
    with pytest.raises(RegionmillError, match="export the labels as COCO"):
        open_truth(put(tmp_path / "labelme/a.json", {"shapes": []}).parent)


def test_a_split_applies_to_the_source_or_the_truth_or_is_refused(tmp_path):
    voc = write_voc(tmp_path)
    photos, masks = voc / "JPEGImages", voc / "SegmentationObject"
    assert len(labelled(voc, masks, split="val")) == len(labelled(photos, voc, split="val")) == 3
    with pytest.raises(RegionmillError, match="a split needs a VOC root"):
        labelled(photos, masks, split="val")


def test_a_polygon_as_a_list_of_corners(tmp_path):
    corners = {"segmentation": [[5, 5], [25, 5], [25, 25], [5, 25]], "bbox": [5, 5, 20, 20]}
    assert first(coco_file(tmp_path / "a.json", [corners])).masks().sum() == 400


def test_sa1b_files_with_their_image_last(tmp_path):
    masks = [{"segmentation": rle(MASKS[0]), "note": "x" * 5000}]
    put(tmp_path / "sa_7.json", {"annotations": masks, "image": {"file_name": "a.png"}})
    assert regionmill.evaluate(tmp_path, tmp_path)["mask"]["all"]["abo"] == 1


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("annotations/person_keypoints_val2017.json", "val2017"),
        ("train.json", "train"),
        ("annotations.json", "JPEGImages"),
    ],
)
def test_images_in_the_folders_that_tools_use(tmp_path, name, folder):
    put(tmp_path / folder / "a.png", PIXELS)
    assert labelled(coco_file(tmp_path / name, [SQUARE]))[0].key == "a.png"
