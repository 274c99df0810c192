"""The global search (section 3.4), in rounds, and one order for all that both searches find."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from regionmill.regions.bits import distinct, pack, unpack
from regionmill.tasks.gls.energy import Energy
from regionmill.tasks.gls.local_search import Refined
from regionmill.tasks.gls.prior import prior, region_features
from regionmill.tasks.ranking import diverse_order
from regionmill.tasks.recipe import Model, Ranked
from regionmill.tasks.superpixels import intersect

ROUND = 3  # triplets


class Regions(NamedTuple):
    """The m regions that one round finds on one layer."""

    members: np.ndarray  # bool (m, nodes)
    features: np.ndarray  # a row of `region_features` for each


def global_search(
    layers: list[Refined],
    local_regions: list[np.ndarray],
    model: Model,
    triplets: int,
    limit: int | None,
) -> Ranked:
    """Cut one or two layers until `limit` distinct regions are found or the triplets run out.

    A round's regions are ordered among themselves and follow those of earlier rounds, so stopping
    early changes nothing in what was found.
    """
    # The result's superpixels are the pieces into which the layers cut one another.
    labels, *nodes_of_pieces = intersect(layers[0].labels, layers[-1].labels)
    areas = np.bincount(labels.ravel())
    found = pack(np.zeros((0, len(areas)), bool))
    chosen = model["triplets"][:triplets]
    searches = [
        rounds(layer, local, chosen) for layer, local in zip(layers, local_regions, strict=True)
    ]
    for by_layer in zip(*searches, strict=True):
        over_pieces = [
            pack(regions.members.take(nodes, axis=1))
            for regions, nodes in zip(by_layer, nodes_of_pieces, strict=False)
        ]
        bits = np.vstack(over_pieces)
        scores = prior(np.vstack([regions.features for regions in by_layer]), model["prior"])
        new = distinct(np.vstack([found, bits]))[len(found) :] - len(found)
        wanted = None if limit is None else limit - len(found)
        if len(new):
            order, _ = diverse_order(bits[new], areas, scores[new], wanted)
            found = np.vstack([found, bits[new[order]]])
        if len(found) == limit:
            break
    return Ranked(labels, found)


def rounds(layer: Refined, local_regions: np.ndarray, triplets: np.ndarray) -> Iterator[Regions]:
    """Yield one layer's regions, round by round. The local search's join the first round."""
    energy = Energy(layer)
    for start in range(0, max(len(triplets), 1), ROUND):
        some = triplets[start : start + ROUND]
        rows, seeds = energy.seeds(some).nonzero()
        bits = pack(energy.figures(some[rows], seeds))
        if start == 0:
            bits = np.vstack([local_regions, bits])
        bits = bits[distinct(bits)]
        yield Regions(unpack(bits, len(layer.graph)), region_features(layer.graph, energy, bits))
