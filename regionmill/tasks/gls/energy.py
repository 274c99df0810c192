"""The figure-ground energy of equations 3 and 4, and its minima."""

from itertools import product

import numpy as np

from regionmill.jit import kernel
from regionmill.tasks.cuts import min_cuts
from regionmill.tasks.gls.local_search import Refined, normalised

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
    """The terms that all cuts of one graph of n nodes and e edges share.

    held: bool (ground sets, n), the nodes that each of `GROUNDS` holds as ground.
    weights: (e,), the similarity of each edge's ends.
    like_border: (n,), each node's similarity to all that lies on the image's border.
    as_ground: (seeds, n), what a node pays for being ground. Every node is a seed.
    as_figure: (ground sets, n), what a node pays for being figure.
    """

    def __init__(self, refined: Refined) -> None:
        graph, counts = refined.graph, refined.counts
        self.edges = graph.edges
        first, second = graph.edges.T
        self.held = GROUNDS @ (graph.border > 0).T
        grounds = self.held | ~self.held.any(axis=1, keepdims=True)
        near = np.eye(len(graph), dtype=bool)
        near[first, second] = near[second, first] = True

        # Each node is compared with each node, each node's neighbourhood, and each ground set.
        histograms = normalised(counts)
        sets = np.vstack([near, grounds]).astype(np.float32)
        others = np.vstack([histograms, normalised(sets @ counts)])
        likeness = _similarities(histograms, np.ascontiguousarray(others.T)).T
        like_node, like_seed, like_ground = np.split(likeness, [len(graph), 2 * len(graph)])

        self.weights = like_node[first, second]
        [self.like_border] = like_ground[GROUNDS.all(axis=1)]
        self.as_ground = like_seed * np.where(near, NEIGHBOUR_WEIGHT, 1)
        np.fill_diagonal(self.as_ground, np.inf)
        self.as_figure = np.where(self.held, np.inf, like_ground)

    def seeds(self, triplets: np.ndarray) -> np.ndarray:
        """Return bool (triplets, n): a seed is a node that the triplet does not hold as ground."""
        grounds, _alphas, _lambdas = triplets.T
        return ~self.held[grounds.astype(int)]

    def figures(self, triplets: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Return the best figure, bool (m, n), for each of m triplets and its seed."""
        grounds, alphas, lambdas = triplets.T
        unaries = self.as_figure[grounds.astype(int)] - lambdas[:, None] * self.as_ground[seeds]
        return min_cuts(self.edges, self.weights, unaries, alphas)


@kernel(fastmath=True)
def _similarities(histograms: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Compare `histograms` (n, words) with `others` (words, m) by equation 1, less its size term.

    For histograms that sum to 1, one less chi-squared is the sum of 2ab / (a + b). Only the words
    that occur in a node count in that sum, and they are few.
    """
    similarities = np.zeros((len(histograms), others.shape[1]), np.float32)
    for node in range(len(histograms)):
        for word in range(len(others)):
            share = histograms[node, word]
            if share > 0:
                for other in range(others.shape[1]):
                    theirs = others[word, other]
                    similarities[node, other] += (share + share) * theirs / (share + theirs)
    return similarities
