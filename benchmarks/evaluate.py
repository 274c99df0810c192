"""Time `evaluate` on one core: of a store, of results files, and of an image with 3,000 objects.

With --release DIR, a checkout of another version is timed on the same results files.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from pycocotools import mask as mask_api

import regionmill
from benchmarks.common import DATA, table
from regionmill.storage.truth import labelled

# A process of its own times either version. The first call loads the kernels.
TIMER = """
import json, sys, time
import regionmill
proposals, truth, split, repeats = json.loads(sys.argv[1])
times = []
for _ in range(repeats + 1):
    started = time.process_time()
    figures = regionmill.evaluate(proposals, truth, split=split, workers=1)
    times.append(time.process_time() - started)
print(json.dumps([min(times[1:] or times), figures["mask"]["100"]["abo"]]))
"""


def timed(checkout, proposals, truth, split, repeats):
    """Processor seconds, and the mask ABO of the top 100."""
    arguments = json.dumps([str(proposals), str(truth), split, repeats])
    command = [sys.executable, "-c", TIMER, arguments]
    done = subprocess.run(command, cwd=checkout, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def command_seconds(checkout, proposals, truth, split, repeats):
    """Processor seconds of the whole command, with its start."""
    command = [sys.executable, "-m", "regionmill", "evaluate", proposals, "--truth", truth]
    command += ["--workers", "1", *(["--split", split] if split else [])]
    times = []
    for _ in range(repeats):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, cwd=checkout, stdout=subprocess.DEVNULL, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times)


def encoded(mask):
    return mask_api.encode(np.asfortranarray(mask).view(np.uint8))


def write_crowded_image(folder):
    """A 3-megapixel image of 3,000 discs as COCO truth, and 100 results that are near some."""
    height, width, angles = 1500, 2000, np.linspace(0, 2 * np.pi, 16, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    centres = [(20 + 33 * x, 20 + 29 * y) for x in range(60) for y in range(50)]
    annotations = [
        {"image_id": 1, "category_id": 1, "segmentation": [(12 * circle + centre).ravel().tolist()]}
        for centre in centres
    ]
    image = {"id": 1, "file_name": "a.jpg", "height": height, "width": width}
    (folder / "crowded.json").write_text(
        json.dumps({"images": [image], "annotations": annotations})
    )
    results = []
    for rank, centre in enumerate(centres[::30]):
        [mask] = mask_api.frPyObjects([(11 * circle + centre).ravel().tolist()], height, width)
        mask["counts"] = mask["counts"].decode()
        results.append({"image_id": 1, "segmentation": mask, "score": 1 / (rank + 1)})
    (folder / "few.json").write_text(json.dumps(results))
    return folder / "few.json", folder / "crowded.json"


def pycocotools_seconds(store, voc, split):
    """For the mask IoUs alone, with the truth and the proposals already in memory."""
    truth = [list(map(encoded, one.objects.masks())) for one in labelled(voc, split=split)]
    in_memory = [proposals for proposals in store if proposals.rles()]
    started = time.process_time()
    for proposals, objects in zip(in_memory, truth, strict=True):
        mask_api.iou(proposals.rles(), objects, [False] * len(objects))
    return time.process_time() - started


def rows(folder, args):
    voc, split, here = DATA.resolve() / "voc", str(folder / "split.txt"), Path(__file__).parents[1]
    stems = (voc / "ImageSets/Segmentation/val.txt").read_text().split()[: args.images]
    Path(split).write_text("\n".join(stems))
    regionmill.run(voc, folder / "out.zarr", split=split, method=args.method, progress=False)
    store = regionmill.open(folder / "out.zarr")
    regionmill.export(store, folder / "export.json", "coco", progress=False)
    entries = json.loads((folder / "export.json").read_text())
    name_of = dict(zip(store.ids, store.keys, strict=True))
    named = [entry | {"image_id": name_of[entry["image_id"]]} for entry in entries]
    (folder / "named.json").write_text(json.dumps(named))

    def row(title, proposals, truth, split, images, release_repeats=1):
        seconds, abo = timed(here, proposals, truth, split, args.repeats)
        if args.release is None or proposals == store.url:
            return title, f"{seconds / images * 1e3:,.1f} ms", ""
        released, released_abo = timed(args.release, proposals, truth, split, release_repeats)
        assert abs(abo - released_abo) < 1e-6
        compared = f"{released / images * 1e3:,.1f} ms: {released / seconds:.1f}x"
        return title, f"{seconds / images * 1e3:,.1f} ms", compared

    count = len(store)
    title = f"A store of {len(entries) / count:,.0f} proposals an image, reading included"
    yield row(title, store.url, voc, split, count)
    seconds = pycocotools_seconds(store, voc, split) / count
    yield "`Proposals.rles` and pycocotools' `iou` on the same", f"{seconds * 1e3:.1f} ms", ""
    yield row("Its export, as a results file", folder / "export.json", voc, split, count)
    yield row("The same results with names as ids", folder / "named.json", voc, split, count)
    arguments = folder / "named.json", voc, split
    seconds, compared = command_seconds(here, *arguments, args.repeats), ""
    if args.release is not None:
        released = command_seconds(args.release, *arguments, args.repeats)
        compared = f"{released / count * 1e3:,.1f} ms: {released / seconds:.1f}x"
    title = f"The whole command on those {count} images, with its start"
    yield title, f"{seconds / count * 1e3:,.1f} ms", compared
    crowded = write_crowded_image(folder)
    yield row("100 results on an image with 3,000 objects", *crowded, None, 1, release_repeats=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=80, help="of VOC val")
    parser.add_argument("--method", default="gls")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--release", type=Path, metavar="DIR")
    with tempfile.TemporaryDirectory() as scratch:
        header = "`evaluate`", "Time an image", "The release"
        table(header, rows(Path(scratch), parser.parse_args()))
