"""A cutting-plane structured SVM for non-negative weights of a graph-cut energy (section 6)."""

from collections.abc import Sequence
from dataclasses import dataclass

import clarabel
import numpy as np
from scipy import sparse

from regionmill.tasks.cuts import min_cuts

MAX_ROUNDS = 60


@dataclass(frozen=True)
class Problem:
    """A graph whose energy is linear in k weights, and its true figure.

    pairwise: (e, k), not negative, paid on cut edges. unary: (n, k), paid on the figure's nodes.
    areas: (n,) shares of the image. inside: (n,) the share of each node that the mask covers.
    """

    edges: np.ndarray
    pairwise: np.ndarray
    unary: np.ndarray
    areas: np.ndarray
    inside: np.ndarray

    def terms(self, figure: np.ndarray) -> np.ndarray:
        """The vector whose product with the weights is the figure's energy."""
        cut = figure[self.edges[:, 0]] != figure[self.edges[:, 1]]
        return figure @ self.unary + cut @ self.pairwise

    def loss(self, figure: np.ndarray) -> float:
        """Equation 9: the share of the image's pixels that the figure labels wrongly."""
        return float(self.areas @ np.where(figure, 1 - self.inside, self.inside))

    def minimiser(self, weights: np.ndarray, less_loss: bool = False) -> np.ndarray:
        """The figure of least energy, or of least energy less loss: the loss is unary too."""
        unaries = self.unary @ weights - less_loss * self.areas * (1 - 2 * self.inside)
        return min_cuts(self.edges, self.pairwise @ weights, unaries[None])[0]


def fit_weights(problems: Sequence[Problem], c: float, tolerance: float = 1e-3) -> np.ndarray:
    """Minimise |w|^2 / 2 + c * (the mean margin violation), over w >= 0.

    This is the one-slack form (Joachims et al., 2009): each round adds one constraint, the mean of
    every problem's most violated one, so the QP stays tiny however many problems there are.
    """
    truths = [problem.inside > 0.5 for problem in problems]
    true_terms = np.mean([p.terms(y) for p, y in zip(problems, truths, strict=True)], axis=0)
    true_loss = np.mean([p.loss(y) for p, y in zip(problems, truths, strict=True)])
    weights, slack = np.zeros(len(true_terms)), 0.0
    planes, margins = [], []
    for _ in range(MAX_ROUNDS):
        rivals = [(problem, problem.minimiser(weights, less_loss=True)) for problem in problems]
        planes.append(np.mean([p.terms(y) for p, y in rivals], axis=0) - true_terms)
        margins.append(np.mean([p.loss(y) for p, y in rivals]) - true_loss)
        if margins[-1] - planes[-1] @ weights <= slack + tolerance:
            break
        weights, slack = _solve(np.array(planes), np.array(margins), c)
    return weights


def _solve(planes: np.ndarray, margins: np.ndarray, c: float) -> tuple[np.ndarray, float]:
    """The QP over (w, slack) >= 0, subject to planes @ w + slack >= margins."""
    count = planes.shape[1]
    rows = np.vstack([np.column_stack([planes, np.ones(len(planes))]), np.eye(count + 1)])
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    solver = clarabel.DefaultSolver(
        sparse.diags([1 / c] * count + [0.0], format="csc"),
        np.eye(count + 1)[-1],
        sparse.csc_matrix(-rows),
        -np.concatenate([margins, np.zeros(count + 1)]),
        [clarabel.NonnegativeConeT(len(rows))],
        settings,
    )
    solution = np.maximum(solver.solve().x, 0)
    return solution[:-1], solution[-1]
