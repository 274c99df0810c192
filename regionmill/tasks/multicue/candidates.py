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
    """Distinct, connected regions.

    votes: (regions, 4), how often each was found as a piece of a solution without a colour seed,
        and with one; and as a piece of the step between two solutions, without and with one.
    """

    bits: np.ndarray
    votes: np.ndarray


def candidates(cues: Cues, lambdas: np.ndarray) -> Candidates:
    """Pool the pieces of all solutions. `lambdas` is from `parametric_cuts`.

    The steps between solutions count too, since an object that touches an earlier solution is
    never a piece of its own in a later one.
    """
    found, columns = [], []
    for energy, row in enumerate(lambdas):
        levels = np.unique(row)[:, None]
        solutions, steps = row <= levels, row == levels
        pieces, origins = components(cues.graph.edges, np.vstack([solutions, steps]))
        is_step, is_seeded = origins >= len(solutions), energy > 0
        found.append(pieces)
        columns.append(2 * is_step + is_seeded)
        if sum(map(len, found)) > MAX_PIECES:
            break
    bits = np.vstack(found)
    with np.errstate(over="ignore"):  # a hash of each piece, which sorts faster than its bits
        keys = sums(bits, np.random.PCG64(0).random_raw(len(cues.graph)))
    _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
    slots = 4 * copies + np.concatenate(columns)
    votes = np.bincount(slots, minlength=4 * len(firsts)).reshape(-1, 4)
    # What was found without a seed is kept first, and then what was found most often.
    is_unbiased = votes[:, ::2].any(axis=1)
    kept = np.lexsort([-votes.sum(axis=1), ~is_unbiased])[:MAX_REGIONS]
    return Candidates(bits[firsts[kept]], votes[kept])
