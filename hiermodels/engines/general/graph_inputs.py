"""The arrangement of a model's terms, and their priors, as the arrays that ``graph.py`` reads."""

from typing import Any

import numpy as np
from scipy import sparse

from hiermodels.engines.general.layout import TermLayout
from hiermodels.graphs import monomials
from hiermodels.graphs.monomials import Monomial
from hiermodels.maths.affine import Affine
from hiermodels.parameters import Parameters

# A graph's spreads start with those that it reads one by one: the rows' scale over its usual value, if the coordinates
# follow it; the lower triangle of the root of the effects that are handled by level; and two of the family's own
# parameters. Any that the model lacks have a value that does no harm.
FIRST_OWN, FIRST_ROOT = 4, 6


def _spreads(layout: TermLayout, parameters: Parameters, usual: np.ndarray) -> list[Monomial | float]:
    """Those, and then ``TermLayout.spreads``."""
    values, population = monomials.variables(parameters), layout.population
    own, roots = [values[name] for name in layout.own_names], []
    for place in layout.places:
        entries = population.root_entries(place.factor.name, values, population.sds[place.factor.name])
        roots.append([entries.get(index, 0.0) for index in np.ndindex(place.effects, place.effects)])
    by_level = [roots[0][k] if k < layout.by_level**2 else 0.0 for k in (0, 2, 3)]
    scale = own[0] * (1 / layout.own(usual)[0]) if layout.follows_scale else 1.0
    return [scale, *by_level, *own, *[1.0] * (2 - len(own)), *(entry for root in roots for entry in root), *own]


def of_spreads(layout: TermLayout, parameters: Parameters, usual: np.ndarray) -> dict[str, np.ndarray]:
    """``usual`` are the spreads in the middle of the posterior."""
    return monomials.graph_inputs(_spreads(layout, parameters, usual), parameters)


def of_precisions(layout: TermLayout, noise: np.ndarray) -> dict[str, np.ndarray]:
    """The matrices of ``whitening.precisions``, and the pairs of joint effects whose product each entry multiplies."""
    blocks = [(layout.by_level, FIRST_ROOT, 0)] * noise.shape[2]
    position, axes = noise.size, sparse.eye_array(layout.size, format="csr")
    firsts: list[Any] = [axes[:0]]
    seconds, precisions = firsts.copy(), [np.empty(0, int)]
    for place in layout.joint:
        blocks.append((place.effects, FIRST_ROOT + place.first_spread, place.levels))
        for i, j in zip(*np.tril_indices(place.effects), strict=True):
            firsts.append((1 + (i > j)) * axes[place.terms][i :: place.effects])
            other = axes[place.terms][j :: place.effects]
            seconds.append(place.dependence.precision @ other if place.dependence else other)
            precisions.append(np.full(place.levels, position + i * place.effects + j))
        position += place.effects**2
    # The inverse square of the scale is the rows' weight.
    blocks += [(1, 0, 0)] * layout.follows_scale
    count, second = position + layout.follows_scale, sparse.vstack(seconds, "csr")
    maps = {
        "first_of_pair": Affine.of(sparse.vstack(firsts, "csr")),
        "second_of_pair": Affine.of(second.toarray() if 4 * second.nnz > np.prod(second.shape) else second),
        "precision_of_pair": Affine.of(sparse.eye_array(count, format="csr")[np.concatenate(precisions)]),
    }
    inputs = {"blocks": np.array(blocks), "noise": np.pad(noise.transpose(2, 0, 1).ravel(), (0, count - noise.size))}
    return inputs | {name: own.packed() for name, own in maps.items()}


def of_priors(layout: TermLayout) -> dict[str, np.ndarray]:
    """Those of the coefficients and of any further terms."""
    table = layout.coefficient_priors.table
    inputs = {"prior_freedom": table[:, :1], "prior_distances": Affine.of(table[:, 2:], table[:, 1]).packed()}
    if layout.family.further:
        inputs["cut_points"] = layout.further.cut_points.packed()
        inputs["like_leading_terms"] = np.zeros(layout.main_terms.start)
        inputs["like_joint_effects"] = np.zeros(layout.joint_effects)
    return inputs
