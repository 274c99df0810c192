import json
import random

import numpy as np
import pytest
from pycocotools import mask as mask_api
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import regionmill
from regionmill.cli import main
from regionmill.errors import RegionmillError
from regionmill.evaluation import recall
from regionmill.evaluation import results as evaluate_results
from regionmill.evaluation.stores import measure_shard
from regionmill.regions.bits import pack
from regionmill.regions.labelmap import LabelMap
from regionmill.regions.proposals import Proposals
from regionmill.storage.store.selection import Selection
from regionmill.storage.truth import open_truth
from tests.datasets import SIZE, edit_json, put, rle, tight_box, write_coco, write_voc
from tests.helpers import scene
from tests.stores import store_of

KEYS = ["s0", "s1", "s2", "s3"]


def rough(index, count=300):
    """Proposals that overlap a scene's objects by every amount."""
    rng = np.random.default_rng(index)
    instances = scene(index, SIZE)[1]
    labels = instances * 20 + rng.integers(20, size=SIZE)
    shares = rng.random((count, 3)) ** rng.choice([0.3, 6], (count, 3))
    members = rng.random((count, 60)) < shares.repeat(20, axis=1)
    members[:, 20] = True
    return Proposals(LabelMap.stretched(labels, SIZE), pack(members), 1 / np.arange(1, count + 1))


PROPOSALS = [rough(index) for index in range(4)]


def brute_force(kind, top, images=range(4), instances=(1, 2), void_rows=2, missed=0):
    best = [0] * missed
    for index in images:
        masks = PROPOSALS[index][:top].masks()
        for wanted in (scene(index, SIZE)[1] == instance for instance in instances):
            if kind == "box":
                found, wanted = np.array([*map(filled, masks)]), filled(wanted)
            else:
                found, wanted = masks[:, void_rows:], wanted[void_rows:]
            best.append(((found & wanted).sum((1, 2)) / (found | wanted).sum((1, 2))).max())
    recalls = [np.mean(np.array(best) >= step / 100) for step in range(50, 100, 5)]
    figures = {"abo": np.mean(best), "recall50": recalls[0], "recall70": recalls[4]}
    return pytest.approx(figures | {"ar": np.mean(recalls)})


def filled(mask):
    x0, y0, x1, y1 = tight_box(mask)
    box = np.zeros_like(mask)
    box[y0:y1, x0:x1] = True
    return box


def results(ids, field="segmentation"):
    return [
        {"image_id": image_id, "category_id": 1, "score": score}
        | {field: mask if field == "segmentation" else mask_api.toBbox(mask).tolist()}
        for image_id, proposals in zip(ids, PROPOSALS, strict=False)
        for mask, score in zip(proposals.rles(), proposals.scores.tolist(), strict=True)
    ]


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    return write_voc(tmp_path_factory.mktemp("voc"))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("store"), PROPOSALS, KEYS, shard_size=3)


def test_figures_equal_brute_force(store, voc):
    figures = regionmill.evaluate(store, voc)
    assert (figures["objects"], figures["images"], figures["proposals_per_image"]) == (8, 4, 300)
    assert 0 < figures["mask"]["10"]["ar"] < figures["mask"]["all"]["ar"] < 1
    for kind in ("mask", "box"):
        for budget, top in {"10": 10, "100": 100, "1000": 1000, "all": None}.items():
            assert figures[kind][budget] == brute_force(kind, top)
    assert figures["by_class"]["box"]["mask"]["10"] == brute_force("mask", 10, instances=[2])
    assert figures["by_size"] == {"small": {k: figures[k] for k in ("objects", "mask", "box")}}


def test_difficult_objects_can_be_skipped(store, voc):
    figures = regionmill.evaluate(store.url, voc, skip_difficult=True)
    assert (figures["objects"], figures["difficult_skipped"]) == (4, 4)
    assert figures["mask"]["100"] == brute_force("mask", 100, instances=[1])


def test_boxes_only_truth_gives_box_figures_alone(store, voc):
    figures = regionmill.evaluate(store, voc / "Annotations")
    assert "mask" not in figures
    assert figures["box"]["10"] == brute_force("box", 10)


def test_failed_images_are_missed_and_unmatched_ones_are_counted(tmp_path, voc):
    keys = ["s0", "s1", "other", "s2"]
    made = store_of(tmp_path, [*PROPOSALS[:3], "truncated file"], keys)
    figures = regionmill.evaluate(made, voc)
    assert figures["mask"]["all"] == brute_force("mask", None, images=[0, 1], missed=2)
    names = ("objects", "failed_images", "images_without_truth", "truth_without_images")
    assert [figures[name] for name in names] == [6, 1, 1, 1]


def test_an_unfinished_store_is_refused(tmp_path, voc):
    with pytest.raises(RegionmillError, match="unfinished"):
        regionmill.evaluate(store_of(tmp_path, PROPOSALS, KEYS, shard_size=2, skip=[1]), voc)


def test_sizes_are_cocos(tmp_path):
    ids = np.zeros((100, 400), np.uint8)
    ids[:31, :33], ids[:32, 50:82], ids[:95, 100:197], ids[:96, 200:296] = 1, 2, 3, 4
    objects = open_truth(put(tmp_path / "a.png", ids).parent).label(0).load()
    by_size = recall.tally("a", objects, {"box": np.zeros((4, 0))}).as_dict()["by_size"]
    assert [by_size[size]["objects"] for size in ("small", "medium", "large")] == [1, 2, 1]


def test_the_order_of_the_reduction_changes_nothing(voc, tmp_path):
    store = store_of(tmp_path, PROPOSALS, KEYS, shard_size=1)
    truth = open_truth(voc)
    everything = Selection.of(store, None, {}, store.settings["orientation"])
    a, b, c, d = (measure_shard(store, i, [truth.label(i)], False, everything) for i in range(4))
    left, tree = a + b + c + d, (d + b) + (recall.Tally() + c + a)
    assert (left.as_dict(), left.worst) == (tree.as_dict(), tree.worst)


def test_a_mask_of_another_size_is_refused(store, tmp_path):
    put(tmp_path / "s2.png", np.ones((5, 6), np.uint8))
    with pytest.raises(RegionmillError, match=r"s2\.png: .*6x5.* 64x48"):
        regionmill.evaluate(store, tmp_path)


@pytest.mark.parametrize("ids", [KEYS, [f"x/{key}.jpg" for key in KEYS]])
def test_results_in_any_order_score_as_the_store_does(store, voc, tmp_path, monkeypatch, ids):
    monkeypatch.setattr(evaluate_results, "BATCH", 1100)
    entries = results(ids)
    random.Random(0).shuffle(entries)
    path = put(tmp_path / "results.json", "\ufeff" + json.dumps(entries))
    assert regionmill.evaluate(path, voc) == regionmill.evaluate(store, voc)


def test_an_exact_name_takes_the_truth_from_one_in_another_folder(voc, tmp_path):
    figures = regionmill.evaluate(put(tmp_path / "a.json", results(["old/s1", "s1"])), voc)
    assert figures["mask"]["10"] == brute_force("mask", 10, images=[1], missed=6)
    assert figures["images_without_truth"] == 1


def test_results_against_coco_truth(tmp_path):
    truth = write_coco(tmp_path)
    put(tmp_path / "rle/0.json", results([90, 80, 70, 12345])), put(tmp_path / "rle/1.json", [])
    figures = regionmill.evaluate(tmp_path / "rle", truth)
    assert figures["mask"]["10"] == brute_force("mask", 10, range(3), void_rows=0, missed=2)
    assert (figures["images_without_results"], figures["images_without_truth"]) == (1, 1)
    figures = regionmill.evaluate(
        put(tmp_path / "b.json", results([90, "80", 70.0, 60], "bbox")), truth
    )
    assert "mask" not in figures
    assert figures["box"]["10"] == brute_force("box", 10)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_ar_equals_cocoevals_where_no_objects_share_a_proposal(tmp_path):
    path, entries = write_coco(tmp_path), results([90, 80, 70, 60])
    truth = COCO(path)
    found = truth.loadRes([entry | {"category_id": 5} for entry in entries])
    oracle = COCOeval(truth, found, "segm")
    oracle.params.useCats = 0
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    ours = regionmill.evaluate(put(tmp_path / "results.json", entries), path)["mask"]
    assert [ours["10"]["ar"], ours["100"]["ar"]] == pytest.approx(oracle.stats[7:9])


def test_a_whole_data_set_is_matched_by_file_name(voc, tmp_path):
    truth = write_coco(tmp_path)
    assert regionmill.evaluate(truth, voc)["mask"]["10"]["abo"] == 1
    assert regionmill.evaluate(truth, truth)["box"]["10"]["abo"] == 1


def test_numbers_that_names_spell_are_ids(tmp_path):
    for index, name in enumerate(["2007_000033", "2007_000002"]):
        put(tmp_path / f"masks/{name}.png", scene(index, SIZE)[1])
    path = put(tmp_path / "results.json", results([2007000033, 2007000002]))
    figures = regionmill.evaluate(path, tmp_path / "masks")
    assert figures["mask"]["10"] == brute_force("mask", 10, range(2), void_rows=0)


ENTRY = {"image_id": "s0", "score": 1, "segmentation": rle(np.ones(SIZE))}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([], "holds no results"),
        (json.dumps([ENTRY])[:-5], "not valid JSON"),
        (json.dumps([ENTRY]).encode("utf-16"), "not UTF-8"),
        ([1], "a result is malformed"),
        ([{"score": 1}], "a result has no 'image_id'"),
        ([ENTRY, {"image_id": "s0"}], "neither a segmentation nor a bbox"),
        ([ENTRY | {"segmentation": {"size": SIZE, "counts": "0o"}}], "does not add up"),
        ([ENTRY | {"score": "high"}], "a result is malformed"),
        ("[" * 60_000 + "]" * 60_000, "nested over 64 levels"),
        ('{"a":' * 20_000 + "1" + "}" * 20_000, "nested over 64 levels"),
        ([ENTRY | {"segmentation": rle(np.ones((5, 6)))}], "s0 of the results is 6x5"),
        ([ENTRY | {"image_id": "zebra"}], "matches no image"),
        ([ENTRY | {"image_id": 77}], "do not say which images"),
        ([ENTRY | {"image_id": 0}], "do not say which images"),
    ],
    ids=range(14),
)
def test_bad_results(voc, tmp_path, content, cause):
    with pytest.raises(RegionmillError, match=cause):
        regionmill.evaluate(put(tmp_path / "results.json", content), voc)


def test_the_command_prints_a_table_or_json(store, voc, capsys):
    command = ["evaluate", store.url, "--truth", str(voc), "--split", "val"]
    assert main([*command, "--json", "--workers", "2"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["mask"]["100"] == brute_force("mask", 100, images=[1, 2, 3])
    assert main(command) == 0
    text = capsys.readouterr().out
    assert "images without truth, left out: 1" in text
    assert f"{figures['mask']['100']['abo']:.3f}" in text
    assert "disc" in text
    assert "mask AR by size" in text
    assert f"{figures['detection']['mask']['ap50']:.3f}" in text


def test_brackets_in_names_and_masks_are_no_nesting(voc, tmp_path):
    entry = ENTRY | {"note": '\\"' + "[" * 70_000}
    assert regionmill.evaluate(put(tmp_path / "a.json", [entry]), voc)["mask"]["10"]["abo"] > 0


@pytest.mark.parametrize("filters", [{"top_k": 7}, {"min_area": 900, "box_nms": 0.9}])
def test_filters_score_what_they_keep(store, voc, tmp_path, filters):
    kept = store_of(tmp_path, [one.filter(**filters) for one in PROPOSALS], KEYS)
    figures = regionmill.evaluate(store, voc, **filters)
    assert figures == regionmill.evaluate(kept, voc)
    assert figures["proposals_per_image"] < 300


def test_objects_are_scored_by_their_confidences(voc, tmp_path, capsys):
    def exact(index):
        instances = scene(index, SIZE)[1]
        members = np.array([[1, 1, 1], [0, 1, 0], [0, 0, 1]], bool)
        label_map, sureness = LabelMap.stretched(instances, SIZE), [0.01, 0.99, 0.98]
        return Proposals(label_map, pack(members), [3, 2, 1], sureness, sureness)

    made = store_of(tmp_path, [exact(index) for index in range(4)], KEYS)
    assert regionmill.evaluate(made, voc)["detection"]["mask"]["f1"] == pytest.approx(0.8)
    assert main(["evaluate", made.url, "--truth", str(voc), "--objects", "--json"]) == 0
    assert set(json.loads(capsys.readouterr().out)["detection"]["mask"].values()) == {1}


def test_results_take_top_k_and_refuse_the_other_filters(store, voc, tmp_path):
    path = put(tmp_path / "results.json", results(KEYS)[::-1])
    assert regionmill.evaluate(path, voc, top_k=7) == regionmill.evaluate(store, voc, top_k=7)
    with pytest.raises(RegionmillError, match="objects cannot filter"):
        regionmill.evaluate(path, voc, objects=True)


def test_no_figure_depends_on_which_entry_comes_first(tmp_path):
    truth, entries = write_coco(tmp_path), results(["s0.jpg", 80, "70"])
    entries.append({"image_id": 60, "bbox": [1, 1, 9, 9], "score": 0.3})
    forward = regionmill.evaluate(put(tmp_path / "a.json", entries), truth)
    assert forward == regionmill.evaluate(put(tmp_path / "b.json", entries[::-1]), truth)
    assert forward["mask"]["10"] == brute_force("mask", 10, range(3), void_rows=0, missed=2)
    assert forward["results_without_masks"] == 1


def test_text_that_is_one_images_id_and_anothers_name_is_refused(tmp_path):
    truth = edit_json(write_coco(tmp_path), lambda c: c["images"][0].update(file_name="80.jpg"))
    with pytest.raises(RegionmillError, match=r"'80' could be the id of s1\.jpg or 80\.jpg"):
        regionmill.evaluate(put(tmp_path / "a.json", results(["80"])), truth)


@pytest.mark.parametrize("export_format", ["coco", "coco-dataset", "sa1b"])
@pytest.mark.parametrize("coco_truth", [False, True])
def test_an_export_of_an_unsorted_subset_scores_as_its_store(
    voc, tmp_path, export_format, coco_truth
):
    truth = write_coco(tmp_path / "coco") if coco_truth else voc
    outcomes = [PROPOSALS[3], "truncated file", PROPOSALS[0], PROPOSALS[1]]
    made = store_of(tmp_path / "store", outcomes, ["s3.jpg", "s1.jpg", "s0.jpg", "other.jpg"])
    out = tmp_path / ("masks" if export_format == "sa1b" else "out.json")
    regionmill.export(made, out, export_format, progress=False)
    assert regionmill.evaluate(out, truth) == regionmill.evaluate(made, truth)


@pytest.mark.parametrize("with_image", [True, False])
def test_sams_files_are_results_ranked_by_predicted_iou(store, voc, tmp_path, with_image):
    for key, proposals in zip(KEYS, PROPOSALS, strict=True):
        masks = [
            {"segmentation": mask, "predicted_iou": score, "bbox": [0, 0, 1, 1]}
            for mask, score in zip(proposals.rles(), proposals.scores.tolist(), strict=True)
        ][::-1]
        image = {"image_id": 1, "file_name": f"{key}.jpg"}
        put(
            tmp_path / f"{key}.json",
            {"image": image, "annotations": masks} if with_image else masks,
        )
    assert regionmill.evaluate(tmp_path, voc) == regionmill.evaluate(store, voc)


def test_blocks_of_objects_and_of_results_change_nothing(store, voc, tmp_path, monkeypatch):
    whole = regionmill.evaluate(store, voc)
    monkeypatch.setattr("regionmill.evaluation.pairs._BLOCK_CELLS", 100)
    assert regionmill.evaluate(store, voc) == whole
    assert regionmill.evaluate(put(tmp_path / "results.json", results(KEYS)), voc) == whole


def test_a_split_that_does_not_apply_is_refused(store, voc, tmp_path):
    for truth in (voc / "SegmentationObject", write_coco(tmp_path), voc):
        with pytest.raises(RegionmillError, match="nonsense"):
            regionmill.evaluate(store, truth, split="nonsense")


def test_a_dask_client_gives_the_same_figures(store, voc):
    from distributed import Client

    with Client(processes=False, n_workers=1, dashboard_address=None, protocol="inproc") as client:
        assert regionmill.evaluate(store, voc, client=client) == regionmill.evaluate(store, voc)


def test_a_run_its_results_and_its_updated_store_agree(tmp_path):
    voc = write_voc(tmp_path / "voc")
    listing = put(voc / "JPEGImages/list.txt", "s3.jpg\ns0.jpg\ns2.jpg\n")
    cheap = {"method": "gls", "superpixels": "fh", "triplets": 0, "workers": 1, "progress": False}
    url, folder = tmp_path / "out.zarr", tmp_path / "rle"
    summary = regionmill.run(listing, url, truth=voc, coco=folder, **cheap)
    assert summary.recall["mask"]["all"]["abo"] > 0.5
    assert summary.recall == regionmill.evaluate(url, voc) == regionmill.evaluate(folder, voc)

    put(listing, "s1.jpg\ns2.jpg\ns3.jpg\n")  # now ids are no positions
    summary = regionmill.run(listing, url, truth=voc, coco=folder, update=True, **cheap)
    assert summary.recall["mask"]["all"]["abo"] > 0.5
    assert summary.recall == regionmill.evaluate(url, voc) == regionmill.evaluate(folder, voc)
    assert main(["report", str(url), "--truth", str(voc), "-o", str(tmp_path / "a.html")]) == 0
