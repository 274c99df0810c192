"""The figure-ground energy of equations 3 and 4, and its minima."""

from itertools import product

import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.adjacency import pool
from regionmill.tasks.cuts import min_cuts
from regionmill.tasks.gls.local_search import Refined, normalised
from regionmill.tasks.merging import chi_squared

# Which of the image's top, bottom, left and right sides are held as ground. With none, the whole
# image gives the ground's appearance.
GROUNDS = np.array(
    [
        [1, 1, 0, 0],
        [0, 0, 1, 1],
        [1, 0, 1, 0],
        [1, 0, 0, 1],
        [1, 1, 1, 1],
        [1, 1, 0, 1],
        [1, 1, 1, 0],
        [1, 0, 1, 1],
        [0, 0, 0, 0],
    ],
    bool,
)
ALPHAS = [1 / n for n in range(7, 1, -1)] + list(range(1, 7))
LAMBDAS = [n / 4 for n in range(3, 13)]
TRIPLETS = np.array(list(product(range(len(GROUNDS)), ALPHAS, LAMBDAS)))
NEIGHBOUR_WEIGHT = 5  # a seed's neighbours cost this many times as much to label as ground


class Energy:
    """The terms that all cuts of one graph share."""

    def __init__(self, refined: Refined) -> None:
        graph, counts = refined.graph, refined.counts
        self.edges = graph.edges
        self.held = GROUNDS @ (graph.border > 0).T
        looks = normalised(counts)
        self.weights = _similarities(looks, looks, *self.edges.T.copy())

        near = np.eye(len(graph), dtype=bool)
        near[*self.edges.T] = near[*self.edges.T[::-1]] = True
        sets = np.vstack([near, self.held | ~self.held.any(axis=1, keepdims=True)])
        owners, members = sets.nonzero()
        set_looks = normalised(pool(owners, counts[members], len(sets)))
        pairs = np.indices(sets.shape, np.int32).reshape(2, -1)
        likeness = _similarities(set_looks, looks, *pairs).reshape(sets.shape)
        like_seed, like_ground = np.split(likeness, [len(graph)])

        self.like_border = like_ground[GROUNDS.all(axis=1)][0]

        # What each node pays for being ground, by seed, and for being figure, by ground set.
        self.as_ground = like_seed * np.where(near, NEIGHBOUR_WEIGHT, 1)
        np.fill_diagonal(self.as_ground, np.inf)
        self.as_figure = np.where(self.held, np.inf, like_ground)

    def seeds(self, triplets: np.ndarray) -> np.ndarray:
        """Bool (triplets, nodes): a seed is any node that the triplet does not hold as ground."""
        return ~self.held[triplets[:, 0].astype(int)]

    def figures(self, triplets: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """The best figure, bool (m, nodes), for each (ground set, alpha, lambda) and its seed."""
        grounds, alphas, lambdas = triplets.T
        unaries = self.as_figure[grounds.astype(int)] - lambdas[:, None] * self.as_ground[seeds]
        return min_cuts(self.edges, self.weights, unaries, alphas)


@kernel
def _similarities(
    first: np.ndarray, second: np.ndarray, in_first: np.ndarray, in_second: np.ndarray
) -> np.ndarray:
    """Equation 1 without its size term, for the given pairs of rows."""
    similarities = np.empty(len(in_first))
    for pair in range(len(in_first)):
        distance = chi_squared(first[in_first[pair]], second[in_second[pair]])
        similarities[pair] = max(0.0, 1 - distance)
    return similarities
