"""From the nested solutions of every energy to one pool of distinct, connected regions."""

from typing import NamedTuple

import numpy as np

from regionmill.tasks.cuts import components
from regionmill.tasks.multicue.energy import Cues

MOST = 1500  # well above a usual photo's; bounds the scorer's time on a mosaic


class Candidates(NamedTuple):
    """votes: (regions, 4), how often each was a piece of a solution, and of the step from one
    solution to the next, each without and with a colour seed.
    """

    bits: np.ndarray
    votes: np.ndarray


def candidates(cues: Cues, lambdas: np.ndarray) -> Candidates:
    """An object that touches an earlier solution is no piece of a later one, but of a step."""
    levels = [np.unique(row) for row in lambdas]
    energies = np.repeat(np.arange(len(lambdas)), [len(values) for values in levels])
    rows, thresholds = lambdas[energies], np.concatenate(levels)[:, None]
    bits, origins = components(
        cues.graph.edges, np.vstack([rows <= thresholds, rows == thresholds])
    )
    is_step, row = np.divmod(origins, len(rows))
    keys = bits.view(f"V{bits.shape[1]}").ravel()
    _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
    kinds = 2 * is_step + (energies[row] > 0)
    votes = np.bincount(4 * copies + kinds, minlength=4 * len(firsts)).reshape(-1, 4)
    kept = np.argsort(-votes.sum(axis=1), kind="stable")[:MOST]
    return Candidates(bits[firsts[kept]], votes[kept])
