"""What the benchmarks share."""

import os
from pathlib import Path

DATA = Path(os.environ.get("REGIONMILL_DATA", Path(__file__).parents[2] / "shared" / "data"))


def table(header, rows):
    """Print a Markdown table, a row as soon as it is measured."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(str(cell) for cell in row)} |", flush=True)
    print()


def abos(figures):
    """ABO at 10, 100 and 1,000, from the "mask" or "box" part of `evaluate`'s figures."""
    return " / ".join(f"{figures[k]['abo']:.3f}".lstrip("0") for k in ("10", "100", "1000"))


def one_thread():
    import cv2
    from threadpoolctl import threadpool_limits

    cv2.setNumThreads(1)
    threadpool_limits(1)
