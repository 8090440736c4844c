"""The effects under the general engine, given a point.

A point holds the terms, so the levels of the largest factor are independent. Their effects are the sampler's own draws
if it made them, and are otherwise drawn from their conditional distributions. To score such a level, its effects are
integrated out. A level of another factor is scored by a normal stand-in for its rows, made at the point.

A related level is scored given the other levels' effects. Its population is then centred on what they predict.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from hiermodels.data.query import ZERO, Pick, Query
from hiermodels.engines.base import Conditional, Score
from hiermodels.engines.general import quadrature, tails
from hiermodels.engines.general.integrator import LEVEL_EFFECTS, GeneralIntegrator
from hiermodels.engines.general.layout import TERMS, Place
from hiermodels.families.additions import ZERO_LOGIT
from hiermodels.maths import arrays
from hiermodels.parameters import Points

type Arrays = tuple[np.ndarray, ...]
type OfPoints = Callable[[np.ndarray, np.ndarray], Arrays]
"""A function of the spreads and the terms."""

SCORING_DEPTH = 9.0


def _in_pieces(function: OfPoints, spreads: np.ndarray, terms: np.ndarray, cost: int) -> list[np.ndarray]:
    """Join the results for a few points at a time."""
    results = arrays.threaded(lambda some: function(spreads[some], terms[some]), arrays.chunks(len(terms), cost))
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def _summer(groups: np.ndarray, count: int) -> Callable[[np.ndarray], np.ndarray]:
    """Sums along the first axis."""
    matrix = arrays.summer(groups, count=count)
    return lambda x: (matrix @ x.reshape(len(x), math.prod(x.shape[1:]))).reshape(count, *x.shape[1:])


def _intercept(place: Place) -> np.ndarray:
    return np.equal(place.factor.effects, "1")


class GeneralConditional(Conditional):
    has_marginals = False

    def __init__(self, integrator: GeneralIntegrator) -> None:
        self.integrator, self.layout, self.shape = integrator, integrator.layout, integrator.shape
        self._places = {place.factor.name: place for place in self.layout.places}

    def _seen_effects(self, place: Place, seen: np.ndarray, points: Points, rng: np.random.Generator) -> np.ndarray:
        if place.first_term >= 0:
            return place.level_effects(points[TERMS], seen)
        if LEVEL_EFFECTS in points:
            return points[LEVEL_EFFECTS][:, seen]
        if not len(seen):
            return np.empty((len(points[TERMS]), 0, place.effects))
        return self.integrator.draw_levels(seen, self.layout.spreads(points), points[TERMS], rng)

    def _predictors(self, points: Points, query: Query, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The main one, under an empty name, and any further ones. Effects alone all count in the first."""
        layout, spreads = self.layout, self.layout.spreads(points)
        found = {"": layout.centre(points, query)}
        if query.further is not None:
            found |= layout.further.of_rows(points[TERMS][:, layout.further_terms], query.further)
        for name, pick in query.picks.items():
            place, (levels, which) = self._places[name], np.unique(pick.levels, return_inverse=True)
            seen, total = levels[levels < place.levels], found.get(place.factor.predictor, found[""])
            effects = self._seen_effects(place, seen, points, rng)
            if twin := layout.twins.get(name):
                effects = effects + twin.level_effects(points[TERMS], seen) * _intercept(place)
            if len(seen) < len(levels):
                unseen = self.shape.draw(rng, (len(total), len(levels) - len(seen), place.effects))
                effects = np.concatenate([effects, unseen @ layout.whole_roots(place, spreads)[:, 0].mT], axis=1)
            for k, weights in enumerate((pick.weights @ layout.population.basis[name]).T):
                total += effects[:, which, k] * weights
        return found

    def predictors(self, points: Points, query: Query, rng: np.random.Generator) -> tuple[Points, np.ndarray]:
        found, scale = self._predictors(points, query, rng), self.layout.family.scale
        by_row = {ZERO_LOGIT: found[ZERO]} if ZERO in found else {}
        if scale in found:
            by_row[scale] = points[self.layout.own_names[0]][:, None] * np.exp(found[scale])
        return points | by_row, found[""]

    def draw(self, points: Points, query: Query, rng: np.random.Generator) -> np.ndarray:
        family, (points, eta) = self.layout.family, self.predictors(points, query, rng)
        return family.expected(points, family.link.inverse(eta)) if query.natural else eta

    def draw_rows(self, points: Points, query: Query, rng: np.random.Generator) -> tuple[Points, np.ndarray]:
        points, eta = self.predictors(points, query, rng)
        return points, self.layout.family.link.inverse(eta)

    def draw_afresh(
        self, points: Points, query: Query, counts: Mapping[str, int], rng: np.random.Generator
    ) -> tuple[Points, np.ndarray]:
        """Related levels keep their places on the map, so their effects are drawn anew within the points."""
        layout, count = self.layout, len(points[TERMS])
        points, spreads = points | {TERMS: points[TERMS].copy()}, layout.spreads(points)
        for name, twin in layout.twins.items():
            assert twin.dependence is not None
            place = self._places[name]
            points[TERMS][:, twin.terms] = twin.roots(spreads)[:, 0] * twin.dependence.draw(count, rng)
            effects = rng.standard_normal((count, place.levels, place.effects)) @ place.roots(spreads).mT
            if place.first_term >= 0:
                points[TERMS][:, place.terms] = effects.reshape(count, -1)
            else:
                points[LEVEL_EFFECTS] = effects
        return super().draw_afresh(points, query, {**counts, **dict.fromkeys(layout.twins, 0)}, rng)

    def _given_the_rest(
        self, place: Place, levels: np.ndarray, spreads: np.ndarray, terms: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """How far any structured effects are from what the other levels predict, and the roots given those levels."""
        twin = self.layout.twins.get(place.factor.name)
        if twin is None or twin.dependence is None:
            return np.zeros((len(terms), 1)), place.roots(spreads)[:, None]
        distances, variances = twin.dependence.given_the_rest(terms[:, twin.terms], levels)
        return distances, self.layout.whole_roots(place, spreads, variances)

    def _asked(self, groups: Query) -> tuple[Place, Pick, np.ndarray]:
        """The factor that is asked about, its levels, and the weights on its effects in their basis."""
        place = next(place for place in self.layout.places if place.factor.name in groups.picks)
        pick = groups.picks[place.factor.name]
        return place, pick, pick.weights[0] @ self.layout.population.basis[place.factor.name]

    # The largest factor, with its effects integrated out

    def _integrator_of(self, levels: np.ndarray) -> tuple[Callable[..., quadrature.Integrals], int]:
        """A function from the spreads and the terms to these levels' integrals, and its cost."""
        place, asked = self.layout.largest, self.layout.of_levels(levels)

        def integrate(spreads: np.ndarray, terms: np.ndarray, depth: float = SCORING_DEPTH) -> quadrature.Integrals:
            if not self.layout.by_level:
                terms = terms.copy()
                terms[:, place.terms] = 0
            integrand, (distances, roots) = (
                asked.integrand(spreads, terms),
                self._given_the_rest(place, levels, spreads, terms),
            )
            integrand = replace(integrand, root=roots.transpose(2, 3, 0, 1))
            if distances.any():
                integrand = replace(integrand, eta=integrand.eta - self.layout.unit * asked.rows.by_row(distances))
            return quadrature.integrate(integrand, self.shape, depth)

        return integrate, len(asked.rows) + (4 if self.shape.freedom == np.inf else 40) * place.effects**2 * len(levels)

    def _log_probability(self, integrals: quadrature.Integrals, levels: np.ndarray) -> np.ndarray:
        return integrals.log_likelihood + self.layout.merged.constants(integrals.integrand.own)[:, levels]

    def group_log_likelihood(self, points: Points, levels: np.ndarray) -> np.ndarray:
        integrate, cost = self._integrator_of(levels)

        def evaluate(spreads: np.ndarray, terms: np.ndarray) -> Arrays:
            return (self._log_probability(integrate(spreads, terms, quadrature.USUAL_DEPTH), levels),)

        return _in_pieces(evaluate, self.layout.spreads(points), points[TERMS], cost)[0]

    # The other factors, by normal stand-ins

    def _stand_in_maker(self, place: Place, asked: np.ndarray) -> OfPoints:
        """A function from points to each level's information, and its score at zero."""
        layout, codes = self.layout, place.factor.codes[self.layout.merged.source]
        touched = np.unique(layout.rows.codes[np.isin(codes, asked)])
        part, positions = layout.of_levels(touched), layout.rows.positions(touched)
        rows, codes, columns = part.rows, codes[positions], layout.columns(place)[positions]
        own = rows.columns[: layout.by_level].T
        pairs, pair_codes = np.unique(rows.codes * place.levels + codes, return_inverse=True)
        by_level, by_pair = _summer(codes, place.levels), _summer(pair_codes, len(pairs))
        by_largest, pairs_by_level = _summer(rows.codes, rows.levels), _summer(pairs % place.levels, place.levels)

        def derivatives(integrals: quadrature.Integrals) -> tuple[np.ndarray, np.ndarray]:
            if not place.factor.predictor:
                return integrals.rough_derivatives()
            k = layout.family.further.index(place.factor.predictor)
            return integrals.further_scores()[k], integrals.row_curvatures()[..., 1 + k, 1 + k]

        def stand_ins(spreads: np.ndarray, terms: np.ndarray) -> Arrays:
            integrals = quadrature.integrate(part.integrand(spreads, terms), self.shape, SCORING_DEPTH)
            scores, weights = (x.T[..., None] for x in derivatives(integrals))
            information = by_level(weights[..., None] * (columns[:, :, None] * columns[:, None])[:, None])
            if layout.by_level and not place.factor.predictor:
                # The largest factor's effects are eliminated.
                roots = layout.largest.roots(spreads)
                shared = roots.mT @ by_pair(weights[..., None] * (own[:, :, None] * columns[:, None])[:, None])
                inner = roots.mT @ by_largest(weights[..., None] * (own[:, :, None] * own[:, None])[:, None]) @ roots
                inverse = np.linalg.inv(inner + np.eye(layout.by_level))[pairs // place.levels]
                information = information - pairs_by_level(shared.mT @ inverse @ shared)
            information = information[asked].swapaxes(0, 1)
            score = by_level(scores * columns[:, None])[asked].swapaxes(0, 1)
            return information, score + np.matvec(information, place.of(terms)[:, asked])

        return stand_ins

    def _moment_maker(self, place: Place, asked: np.ndarray) -> tuple[OfPoints, int]:
        """A function from points to the means and covariances of standardised effects, and the log predictive."""
        if place.first_term < 0:
            integrate, cost = self._integrator_of(asked)

            def exact(spreads: np.ndarray, terms: np.ndarray) -> Arrays:
                found = integrate(spreads, terms)
                means, covariances = found.moments_under_normals()
                return means.transpose(1, 2, 0), covariances.transpose(2, 3, 0, 1), self._log_probability(found, asked)

            return exact, cost
        stand_ins, identity = self._stand_in_maker(place, asked), np.eye(place.effects)

        def normal(spreads: np.ndarray, terms: np.ndarray) -> Arrays:
            information, score = stand_ins(spreads, terms)
            distances, roots = self._given_the_rest(place, asked, spreads, terms)
            score = score + np.matvec(information, distances[..., None] * _intercept(place))
            covariances = np.linalg.inv(identity + roots.mT @ information @ roots)
            means = np.matvec(covariances @ roots.mT, score)
            # The density of the level's own estimate, which has covariance information⁻¹ + root root'.
            ridge = 1e-9 * (1 + np.trace(information, axis1=-2, axis2=-1))[..., None, None]
            noise = np.linalg.inv(information + ridge * identity)
            estimates, spread = np.matvec(noise, score), noise + roots @ roots.mT
            distance = np.vecdot(estimates, np.matvec(np.linalg.inv(spread), estimates))
            return means, covariances, -(distance + np.linalg.slogdet(2 * np.pi * spread)[1]) / 2

        return normal, len(self.layout.rows) * place.effects**2

    # Questions about groups

    def shrinkage(self, points: Points, groups: Query) -> np.ndarray:
        place, pick, weights = self._asked(groups)
        moments, cost = self._moment_maker(place, pick.levels)

        def evaluate(spreads: np.ndarray, terms: np.ndarray) -> Arrays:
            own = weights @ self._given_the_rest(place, pick.levels, spreads, terms)[1]
            prior, covariances = np.vecdot(own, own), moments(spreads, terms)[1]
            return (np.where(prior > 0, np.vecdot(own, np.matvec(covariances, own)) / prior, 1),)

        return np.clip(_in_pieces(evaluate, self.layout.spreads(points), points[TERMS], cost)[0], 0, 1)

    def score(self, points: Points, groups: Query, included: bool, whole: bool = False) -> Score:
        """A level's own effects are integrated out, so ``included`` makes no difference."""
        (place, pick, weights), at = self._asked(groups), (self.layout.spreads(points), points[TERMS])
        on_intercept = dict(zip(place.factor.effects, pick.weights[0], strict=True)).get("1", 0) != 0
        by_total = self.layout.family.has_total and on_intercept and not (whole and place.effects > 1)
        if place is self.layout.largest and (by_total or place.effects == 1):
            integrate, cost = self._integrator_of(pick.levels)

            def evaluate(spreads: np.ndarray, terms: np.ndarray) -> Arrays:
                integrals = integrate(spreads, terms, quadrature.USUAL_DEPTH)
                log_predictive = self._log_probability(integrals, pick.levels)
                lower, upper = tails.of_levels(integrals, log_predictive, by_total)
                if whole:
                    lower, upper = np.full_like(lower, np.nan), np.minimum(2 * np.minimum(lower, upper), 1)
                return log_predictive, lower, upper

            log_predictive, lower, upper = _in_pieces(evaluate, *at, cost)
        else:
            moments, cost = self._moment_maker(place, pick.levels)

            def evaluate(spreads: np.ndarray, terms: np.ndarray) -> Arrays:
                means, covariances, log_predictive = moments(spreads, terms)
                own = weights @ self._given_the_rest(place, pick.levels, spreads, terms)[1]
                return log_predictive, *tails.of_normal(means, np.eye(place.effects) - covariances, own, whole)

            log_predictive, lower, upper = _in_pieces(evaluate, *at, cost)
            if place is self.layout.largest and not self.layout.by_level:
                log_predictive = self.group_log_likelihood(points, pick.levels)
        return Score(log_predictive, log_predictive, lower, upper, self.layout.centre(points, groups))
