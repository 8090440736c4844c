"""The general engine's density in PyTensor, which differentiates it. ``integrator.py`` has its NumPy twin.

It goes from the spreads and the whitened coordinates to the terms, then to the largest factor's effects, and then to
the rows. Every size is read from the inputs, so one compilation serves all data.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import pytensor.tensor as pt

from hiermodels.engines import coefficient_priors
from hiermodels.engines.general import skew, tables, whitening
from hiermodels.engines.general.layout import TermLayout, log_dependent_density, log_normal_density
from hiermodels.engines.general.level_sums import level_sums
from hiermodels.engines.general.stand_ins import Located, heavy_tailed_nodes
from hiermodels.graphs.ops import affine, from_standard_normal
from hiermodels.maths import small
from hiermodels.maths.elementary import exp
from hiermodels.populations.shapes import Shape

type Variables = Mapping[str, Any]


def _parts(vector: Any, count: int) -> list[Any]:
    """Of equal length."""
    return [vector] if count == 1 else [vector.reshape((count, -1))[k] for k in range(count)]


def _entries(array: Any, size: int) -> small.Matrix:
    return [[array[i, j] for j in range(size)] for i in range(size)]


class DensityGraph:
    """The parts that every route shares. Each of the last three methods gives a whole log density.

    Attributes:
        root: The Cholesky factor of the effects that are handled by level.
        terms, log_prior: The terms, and the density of their coordinates.
        z: The coordinates that are left over, for the largest factor's effects.
    """

    def __init__(self, layout: TermLayout, values: Variables, inputs: Variables) -> None:
        self.layout, self.family, self.inputs = layout, layout.family, inputs
        self.own, roots = [values[name] for name in layout.own_names], self._roots(values)
        self.weight = (inputs["usual_scale"][0] / self.own[0]) ** 2 if layout.follows_scale else 1.0
        self.root: small.Matrix = roots[0] if layout.by_level else []
        joint_roots = roots[1:] if layout.by_level else roots
        if "centre" in inputs:
            self.terms, self.log_prior = inputs["centre"] + values["free"], 0
        else:
            size = inputs["starts"].shape[0] - 1
            self.terms, self.log_prior = self._unwhitened(values["free"][:size], roots, joint_roots)
            self.z = values["free"][size:]

        bounds = inputs["term_bounds"].astype("int64")
        for index, root in enumerate(joint_roots):
            effects = [self.terms[bounds[index] + k : bounds[index + 1] : len(root)] for k in range(len(root))]
            if layout.joint[index].dependence:
                squares = (effects[0] * affine(inputs, f"dependence_{index}", effects[0])).sum()
                self.log_prior += log_dependent_density(root[0][0], squares, bounds[index + 1] - bounds[index])
            else:
                self.log_prior += log_normal_density(root, effects).sum()
        distances = affine(inputs, "prior_distances", self.terms)
        self.log_prior += coefficient_priors.of_distances(distances, inputs["prior_freedom"])
        self.further = self._further(slice(bounds[len(joint_roots)], bounds[-1])) if self.family.further else []

    def _further(self, own: slice) -> list[Any]:
        """The further predictors. Their ``own`` terms add to the prior, as in ``TermLayout.log_prior``."""
        further, terms = self.layout.further, self.terms
        inputs = further.inputs(terms, own, exp)
        cut_inputs = pt.concatenate([inputs, terms[own.stop :]]) if further.is_logged else terms
        self.log_prior += further.latent.log_density(affine(self.inputs, "cut_points", cut_inputs)).sum()
        self.log_prior += terms[own].sum() if further.is_logged else 0
        return [affine(self.inputs, f"further_{k}", inputs) for k in range(len(self.family.further))]

    def _roots(self, values: Variables) -> list[small.Matrix]:
        roots, sds = [], iter(range(sum(place.effects for place in self.layout.places)))
        for place in self.layout.places:
            own_sds = [self.inputs["sds"][next(sds)] for _ in range(place.effects)]
            entries = self.layout.population.root_entries(place.factor.name, values, own_sds)
            roots.append([[entries.get((i, j), 0.0) for j in range(place.effects)] for i in range(place.effects)])
        return roots

    def _unwhitened(
        self, z: Any, roots: Sequence[small.Matrix], joint_roots: Sequence[small.Matrix]
    ) -> tuple[Any, Any]:
        """``Whitening.terms``, up to a constant in the log Jacobian."""
        inputs = self.inputs
        spreads = pt.stack([*(entry for root in roots for row in root for entry in row), *self.own])
        precisions = whitening.precisions(
            self.root, _entries(inputs["noise"] / self.weight, len(self.root)), joint_roots
        )
        precisions += [self.weight] * self.layout.follows_scale
        matrix = affine(inputs, "matrix", pt.concatenate([pt.atleast_1d(entry) for entry in precisions]))
        drift = affine(inputs, "drift", pt.tanh(affine(inputs, "spread_change", spreads)))
        z = z + affine(inputs, "stretch", affine(inputs, "along_stretch", z)) + drift
        moves, log_determinant = from_standard_normal(matrix, z, inputs["starts"], inputs["below"], inputs["targets"])

        along = affine(inputs, "along_bends", moves)
        bent, log_rates = skew.bend(along, inputs["bends"])
        log_widths = log_rates[:1].sum() * inputs["bend_powers"]
        terms = moves + affine(inputs, "bent_axes", bent * pt.exp(log_widths) - along)
        return terms, (log_rates + log_widths).sum() - log_determinant

    def _stand_ins(self) -> tuple[small.Matrix, small.Vector]:
        effects = len(self.root)
        information, scores = self.inputs["information"], affine(self.inputs, "score", self.terms)
        return _entries(information * self.weight, effects), _parts(scores * self.weight, effects)

    def _sampled_effects(self) -> tuple[small.Vector, Any]:
        """The largest factor's, and the density of their coordinates."""
        if not self.root:
            return [], 0
        u, log_density = Located.at(self.root, *self._stand_ins()).effects(_parts(self.z, len(self.root)))
        return small.apply(self.root, u), log_density.sum()

    def _normalisers(self) -> Any:
        if self.family.log_normaliser is None:
            return 0
        return (self.inputs["tallies"] * self.family.log_normaliser(self.inputs["outcomes"], self.own)).sum()

    def sampled(self) -> Any:
        """With every effect sampled."""
        inputs, (effects, log_prior) = self.inputs, self._sampled_effects()
        eta = affine(inputs, "predictor", pt.concatenate([*effects, self.terms]))
        further = self.further[:1] + self.further[-1:]
        rows = inputs["repeats"] * self.family.density()(inputs["outcome"], inputs["size"], eta, self.own, further)
        return self.log_prior + log_prior + rows.sum() + self._normalisers()

    def tabulated(self) -> Any:
        """The same, with tables in place of the rows."""
        inputs, ((effects,), log_prior) = self.inputs, self._sampled_effects()
        polynomials = [inputs["polynomials"][k] for k in range(3 + tables.DEGREE)]
        linear = _parts(affine(inputs, "table_by_level", self.terms), tables.GRADIENT_DEGREE + 1)
        shared = tables.log_likelihood_of_all(affine(inputs, "table_shared", self.terms))
        return self.log_prior + log_prior + tables.log_likelihood(polynomials, linear, effects, pt.clip).sum() + shared

    def summed(self, population: Shape) -> Any:
        """With the largest factor's effects summed over nodes."""
        inputs, (information, score) = self.inputs, self._stand_ins()
        information = [[entry[:, None] for entry in row] for row in information]
        score, nodes = [entry[:, None] for entry in score], [inputs["nodes"][k] for k in range(len(self.root))]
        if "level_reach" in inputs:
            reach = inputs["level_reach"][0, :, None], inputs["level_reach"][1, :, None]
            u, log_weights = heavy_tailed_nodes(population, self.root, information, score, reach, nodes)
        else:
            u, log_weights = Located.at(self.root, information, score).effects(nodes)
        eta, log_weights = affine(inputs, "predictor", self.terms), log_weights + inputs["log_weights"]
        of_rows = level_sums(
            self.family, [eta, *self.further], small.apply(self.root, u), log_weights, self.own, inputs
        )
        return self.log_prior + of_rows + self._normalisers()
