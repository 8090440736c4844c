"""The general engine's density in PyTensor, which differentiates it. ``integrator.py`` has its NumPy twin.

It goes from the spreads and the whitened coordinates to the terms, then to the largest factor's effects, and then to
the rows. Every size, and the arrangement of the group terms, is read from what ``graph_inputs.py`` gives. So one
compilation serves all of a family's formulas, on each route.
"""

from collections.abc import Mapping
from typing import Any

import pytensor.tensor as pt

from hiermodels.engines import coefficient_priors
from hiermodels.engines.general import skew, tables
from hiermodels.engines.general.graph_inputs import FIRST_OWN
from hiermodels.engines.general.layout import TermLayout
from hiermodels.engines.general.level_effects import level_effects, stand_in
from hiermodels.engines.general.level_sums import level_sums
from hiermodels.engines.general.row_sum import row_sum
from hiermodels.engines.general.stand_ins import Located, heavy_tailed_nodes
from hiermodels.graphs.ops import affine, from_standard_normal, joined, monomials, precisions, split, sum_of
from hiermodels.maths import small
from hiermodels.maths.elementary import exp
from hiermodels.populations.shapes import Shape

type Variables = Mapping[str, Any]


class DensityGraph:
    """The parts that every route shares. Each of the last three methods gives a whole log density.

    Attributes:
        terms, log_prior: The terms, and the density of their coordinates.
        z: The coordinates that are left over, for the largest factor's effects.
    """

    def __init__(self, layout: TermLayout, values: Variables, inputs: Variables) -> None:
        self.layout, self.family, self.inputs = layout, layout.family, inputs
        self.spreads = monomials(values, inputs)
        self.own = [self.spreads[FIRST_OWN + k] for k in range(len(layout.own_names))]
        if "starts" in inputs:
            z, self.z = split(values["free"], [inputs["centre"]])
            self.terms, self.log_prior = self._unwhitened(z)
        else:
            self.terms, self.log_prior = inputs["centre"] + values["free"], 0
        distances = affine(inputs["prior_distances"], self.terms)
        self.log_prior += sum_of(coefficient_priors.of_distance, distances, inputs["prior_freedom"])
        self.score = affine(inputs["score"], self.terms)
        self.further_inputs = self._further_inputs() if self.family.further else None

    def _further_inputs(self) -> Any:
        """``Further.inputs``. Their own terms add to the prior, as in ``TermLayout.log_prior``."""
        further, inputs = self.layout.further, self.inputs
        leading, main = split(self.terms, [inputs["like_leading_terms"]])
        if further.is_logged:
            own = split(leading, [inputs["like_joint_effects"]])[1]
            leading, self.log_prior = exp(own), self.log_prior + own.sum()
        self.log_prior += further.latent.log_density(affine(inputs["cut_points"], joined([leading, main]))).sum()
        return leading

    def _further(self) -> list[Any]:
        return [affine(self.inputs[f"further_{k}"], self.further_inputs) for k in range(len(self.family.further))]

    def _unwhitened(self, z: Any) -> tuple[Any, Any]:
        """``Whitening.terms``, with the joint effects' density added to its log Jacobian, up to a constant."""
        inputs = self.inputs
        inverses, log_determinants = precisions(self.spreads, inputs["blocks"], inputs["noise"])
        drift = affine(inputs["mode_drift"], pt.tanh(affine(inputs["spread_change"], self.spreads)))
        z = z + affine(inputs["stretch"], affine(inputs["along_stretch"], z)) + drift
        pattern = inputs["starts"], inputs["below"], inputs["targets"]
        moves, log_determinant = from_standard_normal(affine(inputs["matrix"], inverses), z, *pattern)

        along = affine(inputs["along_bends"], moves)
        bent, log_rates = skew.bend(along, inputs["bends"])
        log_widths = affine(inputs["bend_powers"], log_rates)
        terms = inputs["centre"] + moves + affine(inputs["bent_axes"], bent * exp(log_widths) - along)

        pairs = affine(inputs["first_of_pair"], terms) * affine(inputs["second_of_pair"], terms)
        squares = (pairs * affine(inputs["precision_of_pair"], inverses)).sum()
        return terms, (log_rates + log_widths).sum() - log_determinant - (squares + log_determinants) / 2

    def _normalisers(self) -> Any:
        if self.family.log_normaliser is None:
            return 0
        return (self.inputs["tallies"] * self.family.log_normaliser(self.inputs["outcomes"], self.own)).sum()

    def sampled(self) -> Any:
        """With every effect sampled."""
        effects, log_prior = level_effects(self.spreads, self.score, self.z, self.inputs["information"])
        eta = affine(self.inputs["predictor"], joined([effects, self.terms]))
        of_rows = row_sum(self.family, eta, self._further(), self.spreads, self.inputs["rows"])
        return self.log_prior + log_prior + of_rows + self._normalisers()

    def tabulated(self) -> Any:
        """The same, with tables in place of the rows."""
        inputs = self.inputs
        effects, log_prior = level_effects(self.spreads, self.score, self.z, inputs["information"])
        x = joined([self.terms, pt.log(pt.stack(self.own))]) if self.own else self.terms
        shift, square, shared = (affine(inputs[f"table_{name}"], x) for name in ("shift", "square", "shared"))
        polynomials = [inputs["polynomials"][k] for k in range(4 + tables.DEGREE)]
        of_levels = tables.log_likelihood(polynomials, effects, self.score, shift, square, pt.clip).sum()
        return self.log_prior + log_prior + of_levels + tables.log_likelihood_of_all(shared)

    def summed(self, population: Shape) -> Any:
        """With the largest factor's effects summed over nodes."""
        inputs, effects = self.inputs, range(self.layout.by_level)
        information = [[inputs["information"][i, j][:, None] for j in effects] for i in effects]
        score = [own[:, None] for own in split(self.score, [inputs["counts"] for _ in effects[1:]])]
        (root, information, score), nodes = (
            stand_in(self.spreads, information, score),
            [inputs["nodes"][k] for k in effects],
        )
        if "level_reach" in inputs:
            reach = inputs["level_reach"][0, :, None], inputs["level_reach"][1, :, None]
            u, log_weights = heavy_tailed_nodes(population, root, information, score, reach, nodes)
        else:
            u, log_weights = Located.at(root, information, score).effects(nodes)
        eta, log_weights = affine(inputs["predictor"], self.terms), log_weights + inputs["log_weights"]
        of_rows = level_sums(
            self.family, [eta, *self._further()], small.apply(root, u), log_weights, self.spreads, inputs
        )
        return self.log_prior + of_rows + self._normalisers()
