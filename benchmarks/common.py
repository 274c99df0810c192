"""What the benchmarks share."""

import os
from pathlib import Path

DATA = Path(os.environ.get("REGIONMILL_DATA", "data")).absolute()


def imagenet_photos():
    paths = sorted((DATA / "imagenet").rglob("*.JPEG"))
    assert paths, f"no photos in {DATA}/imagenet: set REGIONMILL_DATA, as docs/benchmarks.md says"
    return paths


def tiled(photos):
    """The first 64 RGB arrays as one of 12 megapixels, which has detail for every resolution."""
    import cv2
    import numpy as np

    tiles = [cv2.resize(photo, (500, 375)) for photo in photos[:64]]
    return np.vstack([np.hstack(tiles[start : start + 8]) for start in range(0, 64, 8)])


def table(header, rows):
    """Print a Markdown table, a row as soon as it is measured."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(str(cell) for cell in row)} |", flush=True)
    print()


def abos(figures, top_k=1000):
    """ABO at 10, 100 and 1,000, from the "mask" or "box" part of `evaluate`'s figures."""
    budgets = [str(budget) for budget in (10, 100, 1000) if budget <= top_k]
    return " / ".join(f"{figures[budget]['abo']:.3f}".lstrip("0") for budget in budgets)


def one_thread():
    import cv2
    from threadpoolctl import threadpool_limits

    cv2.setNumThreads(1)
    threadpool_limits(1)
