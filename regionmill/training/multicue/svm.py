"""A cutting-plane structured SVM for non-negative weights of a graph-cut energy (section 6)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from regionmill.tasks.cuts import min_cuts
from regionmill.tasks.multicue.parametric import breakpoints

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

    @property
    def truth(self) -> np.ndarray:
        return (self.inside > 0.5).astype(float)

    def terms(self, figure: np.ndarray) -> np.ndarray:
        """Return the vector whose product with the weights is the figure's energy.

        A figure is 0 or 1 at each node, or a mixture of two such figures, one inside the other.
        """
        first, second = figure.astype(float)[self.edges].T
        return figure @ self.unary + np.abs(first - second) @ self.pairwise

    def loss(self, figure: np.ndarray) -> float:
        """Equation 9: the share of the image's pixels that the figure labels wrongly."""
        return float(self.areas @ (self.inside + figure * (1 - 2 * self.inside)))

    def rival(self, weights: np.ndarray, lambda_: float | None) -> np.ndarray:
        """Return the figure whose energy less its loss is least. The loss is a unary term too.

        If `lambda_` is None, take the lambda under which the truth fares best. Two figures tie
        there, and the result is the mixture of them that has the truth's area.
        """
        pairwise = self.pairwise @ weights
        unaries = (self.unary @ weights - self.areas * (1 - 2 * self.inside))[None]
        if lambda_ is not None:
            return min_cuts(self.edges, pairwise, unaries - lambda_ * self.areas)[0]
        [lambdas] = breakpoints(self.edges, pairwise, unaries, self.areas)
        _, steps = np.unique(lambdas, return_inverse=True)
        step_areas = np.bincount(steps, self.areas)
        missing = self.areas @ self.truth - (np.cumsum(step_areas) - step_areas)
        return np.clip(missing / step_areas, 0, 1)[steps]


def fit_weights(
    problems: Sequence[Problem], c: float, lambda_: float | None, tolerance: float = 1e-3
) -> np.ndarray:
    """Minimise |w|^2 / 2 + c * (the mean margin violation), over w >= 0.

    A figure's energy falls by `lambda_` times its area. With None, each problem has a lambda of its
    own, as a latent variable.

    This is the one-slack form (Joachims et al., 2009): each round adds one constraint, the mean of
    every problem's most violated one, so the QP stays tiny however many problems there are.
    """

    def means(figures: list[np.ndarray]) -> tuple[np.ndarray, float]:
        """Return the figures' mean terms, and the mean of the part that no weight multiplies."""
        terms, fixed = [], []
        for problem, figure in zip(problems, figures, strict=True):
            terms.append(problem.terms(figure))
            fixed.append(problem.loss(figure) + (lambda_ or 0) * (problem.areas @ figure))
        return np.mean(terms, axis=0), float(np.mean(fixed))

    true_terms, true_fixed = means([problem.truth for problem in problems])
    weights, slack = np.zeros(len(true_terms)), 0.0
    planes, margins = [], []
    for _ in range(MAX_ROUNDS):
        terms, fixed = means([problem.rival(weights, lambda_) for problem in problems])
        planes.append(terms - true_terms)
        margins.append(fixed - true_fixed)
        if margins[-1] - planes[-1] @ weights <= slack + tolerance:
            break
        weights, slack = solve_qp(np.array(planes), np.array(margins), c)
    return weights


def solve_qp(planes: np.ndarray, margins: np.ndarray, c: float) -> tuple[np.ndarray, float]:
    """Minimise |w|^2 / 2 + c * slack, over (w, slack) >= 0 with planes @ w + slack >= margins."""
    # In units of sqrt(c), the weights' curvature is 1, as SLSQP assumes at its start.
    rows = np.column_stack([planes * c**0.5, np.ones(len(planes))])
    start = np.append(np.zeros(planes.shape[1]), max(margins.max(), 0))
    solution = minimize(
        lambda x: (x[:-1] @ x[:-1] / 2 + x[-1], np.append(x[:-1], 1)),
        start,
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * len(start),
        constraints={"type": "ineq", "fun": lambda x: rows @ x - margins, "jac": lambda _: rows},
        options={"ftol": 1e-12, "maxiter": 500},
    ).x.clip(0)
    return solution[:-1] * c**0.5, solution[-1]
