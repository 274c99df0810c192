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
