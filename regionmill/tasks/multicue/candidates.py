"""From the nested solutions of every energy to one pool of distinct, connected regions."""

from typing import NamedTuple

import numpy as np

from regionmill.regions.bits import sums
from regionmill.tasks.cuts import components
from regionmill.tasks.multicue.cues import Cues

# These bound the time on a mosaic, which falls into far more pieces than a photo does.
MAX_PIECES = 80_000  # copies included; later seeds are left out
MAX_REGIONS = 1500


class Candidates(NamedTuple):
    """votes: (regions, 4), how often each was a piece of a solution, and of the step from one
    solution to the next, each without and with a colour seed.
    """

    bits: np.ndarray
    votes: np.ndarray


def candidates(cues: Cues, lambdas: np.ndarray) -> Candidates:
    """An object that touches an earlier solution is no piece of a later one, but of a step."""
    found, kinds = [], []
    for energy, row in enumerate(lambdas):
        levels = np.unique(row)[:, None]
        pieces, origins = components(cues.graph.edges, np.vstack([row <= levels, row == levels]))
        found.append(pieces)
        kinds.append(2 * (origins >= len(levels)) + (energy > 0))
        if sum(map(len, found)) > MAX_PIECES:
            break
    bits = np.vstack(found)
    with np.errstate(over="ignore"):  # a hash of each piece, which sorts faster than its bits
        keys = sums(bits, np.random.PCG64(0).random_raw(len(cues.graph)))
    _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
    slots = 4 * copies + np.concatenate(kinds)
    votes = np.bincount(slots, minlength=4 * len(firsts)).reshape(-1, 4)
    is_unbiased = votes[:, ::2].any(axis=1)
    kept = np.lexsort([-votes.sum(axis=1), ~is_unbiased])[:MAX_REGIONS]
    return Candidates(bits[firsts[kept]], votes[kept])
