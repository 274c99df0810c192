"""The order in which the global search of `gls` tries its triplets (section 3.4)."""

import numpy as np

from regionmill.tasks.gls.energy import LAMBDAS, TRIPLETS, Energy

FOUND = 0.7  # the IoU at which an object counts as found
MAX_SEEDS = 10  # for each object
FEW = 5  # a round ends when no triplet finds more objects than this


def found_objects(
    energy: Energy, areas: np.ndarray, inside: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return bool (len(TRIPLETS), objects): which triplets find which objects of one image.

    areas: (nodes,) pixels that are not void. inside: (objects, nodes) pixels in each object.
    An object is sought only from a sample of the seeds that lie mostly in it.
    """
    found = np.zeros((len(TRIPLETS), len(inside)), bool)
    _grounds, _alphas, lambdas = TRIPLETS.T
    first_seeds = energy.seeds(TRIPLETS) & (lambdas == LAMBDAS[0])[:, None]
    for index, own in enumerate(inside):
        outside = areas - own
        # A set's IoU reaches FOUND exactly where its nodes' gains add up to what is needed.
        gains, needed = own - FOUND * outside, FOUND * own.sum()
        attainable = gains[gains > 0].sum()
        if not needed or attainable < needed:
            continue
        sample = rng.permutation(np.flatnonzero(own > outside))[:MAX_SEEDS]
        rows, picks = first_seeds[:, sample].nonzero()
        seeds = sample[picks]
        for _ in LAMBDAS:
            figures = energy.figures(TRIPLETS[rows], seeds)
            found[rows[figures @ gains >= needed], index] = True
            # Figures only grow with lambda, so one that has spilled too far never comes back.
            hopeful = figures @ np.minimum(gains, 0) + attainable >= needed
            rows, seeds = rows[hopeful] + 1, seeds[hopeful]  # the next row has the next lambda
    return found


def greedy_order(found: np.ndarray) -> np.ndarray:
    """Order the rows of bool (triplets, objects), each finding most of what is still missed.

    When little is left to gain, all objects count as missed again, which limits overfitting.
    """
    order: list[int] = []
    missed = np.ones(found.shape[1], bool)
    while len(order) < len(found):
        gains = found[:, missed].sum(axis=1)
        gains[order] = -1
        if gains.max() <= FEW and not missed.all():
            missed[:] = True
            continue
        order.append(int(gains.argmax()))
        missed &= ~found[order[-1]]
    return np.array(order)
