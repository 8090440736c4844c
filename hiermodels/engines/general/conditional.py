"""The effects of a multilevel model of counts, given a point.

A point holds the coefficients and every sampled effect, so the levels of the integrated factor are independent, and
each is drawn from its true conditional distribution. A sampled level is scored through a *site*: a normal stand-in for
its rows' likelihood, from the slope and curvature at the point.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse, special

from hiermodels.data.query import Pick, Query
from hiermodels.engines.base import Conditional, Score
from hiermodels.engines.general import plain, tails
from hiermodels.engines.general.compiled import USUAL_DEPTH, Integrals, Levels
from hiermodels.engines.general.integrator import QuadratureIntegrator
from hiermodels.engines.general.layout import TERMS, Place
from hiermodels.maths import arrays
from hiermodels.parameters import Points

type Arrays = tuple[np.ndarray, ...]

# The draws' distribution function is then right to about 1e-4.
DRAWING_DEPTH = 9.0


def _in_pieces(function: Callable[[slice], Arrays], count: int, cost: int) -> list[np.ndarray]:
    """Join the results for a few points at a time."""
    return [np.concatenate(parts) for parts in zip(*arrays.threaded(function, arrays.chunks(count, cost)), strict=True)]


def _normal_tails(pulls: np.ndarray, variances: np.ndarray, weights: np.ndarray, whole: bool) -> Arrays:
    """Of the estimates ``pulls`` of standardised effects, which have these variances if the level is like the rest."""
    if whole:
        sizes, axes = np.linalg.eigh(variances)
        seen = sizes > 1e-6 * sizes[..., -1:]
        statistic = np.where(seen, np.matvec(axes.mT, pulls) ** 2 / sizes, 0).sum(axis=-1)
        return np.full(statistic.shape, np.nan), special.chdtrc(np.maximum(seen.sum(axis=-1), 1), statistic)
    variance = np.vecdot(weights, np.matvec(variances, weights))
    distance = np.where(variance > 0, np.vecdot(weights, pulls) / np.sqrt(variance), 0)
    return special.ndtr(distance), special.ndtr(-distance)


class QuadratureConditional(Conditional):
    has_marginals = False

    def __init__(self, integrator: QuadratureIntegrator) -> None:
        self.integrator, self.layout = integrator, integrator.layout
        self._places = {place.factor.name: place for place in self.layout.places}

    def _integrals(
        self, levels: Levels, spreads: np.ndarray, terms: np.ndarray, rng: np.random.Generator | None = None
    ) -> Integrals:
        depth = USUAL_DEPTH if rng is None else DRAWING_DEPTH
        return levels.integrate(levels.rows.predictors(terms), *self.layout.given(spreads), depth, rng)

    def _seen_effects(
        self, place: Place, seen: np.ndarray, spreads: np.ndarray, terms: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if place.first_term >= 0 or not len(seen):
            return place.of(terms)[:, seen] if len(seen) else np.empty((len(terms), 0, place.effects))
        levels = self.integrator.levels.subset(seen)
        pieces = arrays.chunks(len(terms), len(levels.rows) + len(seen))
        seeds = rng.integers(2**63, size=len(pieces))

        def draw(index: int) -> np.ndarray:
            some, own_rng = pieces[index], np.random.default_rng(seeds[index])
            return self._integrals(levels, spreads[some], terms[some], own_rng).means @ place.roots(spreads[some]).mT

        return np.concatenate(list(arrays.threaded(draw, range(len(pieces)))))

    def draw(self, points: Points, query: Query, rng: np.random.Generator) -> np.ndarray:
        spreads, total = self.layout.spreads(points), self.layout.centre(points, query)
        for name, pick in query.picks.items():
            place, (levels, which) = self._places[name], np.unique(pick.levels, return_inverse=True)
            seen = levels[levels < place.levels]
            effects = self._seen_effects(place, seen, spreads, points[TERMS], rng)
            if len(seen) < len(levels):
                unseen = rng.standard_normal((len(total), len(levels) - len(seen), place.effects))
                effects = np.concatenate([effects, unseen @ place.roots(spreads).mT], axis=1)
            for k, weights in enumerate((pick.weights @ self.layout.population.basis[name]).T):
                total += effects[:, which, k] * weights
        if not query.natural:
            return total
        return special.expit(total) if self.layout.family == "binomial" else np.exp(total)

    def _asked(self, groups: Query) -> tuple[Place, Pick, np.ndarray]:
        """The factor that is asked about, its levels, and the weights on its effects in their basis."""
        place = next(place for place in self.layout.places if place.factor.name in groups.picks)
        pick = groups.picks[place.factor.name]
        return place, pick, pick.weights[0] @ self.layout.population.basis[place.factor.name]

    def _site_maker(self, place: Place, asked: np.ndarray) -> Callable[[np.ndarray, np.ndarray], Arrays]:
        """For sampled levels: a function from points to each level's information, and its likelihood's slope at 0."""
        layout, effects, rows = self.layout, place.effects, self.layout.rows
        first = sum(other.effects for other in layout.sampled if other.first_term < place.first_term)
        codes = (rows.places[:, first] - place.first_term) // effects
        touched = np.unique(rows.codes[np.isin(codes, asked)])
        levels, codes = self.integrator.levels.subset(touched), codes[rows.positions(touched)[0]]
        rows = levels.rows
        columns, own = rows.effect_columns[:, first : first + effects], rows.own[:, : layout.integrated]
        pairs, pair_codes = np.unique(rows.codes * place.levels + codes, return_inverse=True)

        def summer(groups: np.ndarray, count: int) -> Callable[[np.ndarray], np.ndarray]:
            matrix = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), (count, len(groups)))
            return lambda x: (matrix @ x.reshape(len(x), math.prod(x.shape[1:]))).reshape(count, *x.shape[1:])

        by_level, by_pair = summer(codes, place.levels), summer(pair_codes, len(pairs))
        pairs_by_level = summer(pairs % place.levels, place.levels)

        def sites(spreads: np.ndarray, terms: np.ndarray) -> Arrays:
            found, roots = self._integrals(levels, spreads, terms), layout.given(spreads)[0]
            weights = found.weights.T[..., None, None]
            information = by_level(weights * (columns[:, :, None] * columns[:, None])[:, None])
            if layout.integrated:
                shared = roots.mT @ by_pair(weights * (own[:, :, None] * columns[:, None])[:, None])
                inner = roots.mT @ rows.level_sums(weights * (own[:, :, None] * own[:, None])[:, None]) @ roots
                inverse = np.linalg.inv(inner + np.eye(layout.integrated))[pairs // place.levels]
                information = information - pairs_by_level(shared.mT @ inverse @ shared)
            information = information[asked].swapaxes(0, 1)
            slopes = by_level(found.scores.T[..., None] * columns[:, None])[asked].swapaxes(0, 1)
            return information, slopes + np.matvec(information, place.of(terms)[:, asked])

        return sites

    def _moment_maker(self, place: Place, asked: np.ndarray) -> tuple[Callable[..., Arrays], int]:
        """A function from points to the means and covariances of standardised effects, and the log predictive."""
        if place.first_term < 0:
            levels = self.integrator.levels.subset(asked)

            def exact(spreads: np.ndarray, terms: np.ndarray) -> Arrays:
                found = self._integrals(levels, spreads, terms)
                products = found.means[..., None] * found.means[..., None, :]
                return found.means, found.second_moments - products, found.log_likelihood

            return exact, len(levels.rows) + 40 * len(asked)
        sites, identity = self._site_maker(place, asked), np.eye(place.effects)

        def normal(spreads: np.ndarray, terms: np.ndarray) -> Arrays:
            (information, pulls), roots = sites(spreads, terms), place.roots(spreads)[:, None]
            covariances = np.linalg.inv(identity + roots.mT @ information @ roots)
            means = np.matvec(covariances @ roots.mT, pulls)
            # The density of the level's own estimate, which has covariance information⁻¹ + root root'.
            ridge = 1e-9 * (1 + np.trace(information, axis1=-2, axis2=-1))[..., None, None]
            noise = np.linalg.inv(information + ridge * identity)
            estimates, spread = np.matvec(noise, pulls), noise + roots @ roots.mT
            distance = np.vecdot(estimates, np.matvec(np.linalg.inv(spread), estimates))
            return means, covariances, -(distance + np.linalg.slogdet(2 * np.pi * spread)[1]) / 2

        return normal, len(self.layout.rows) * place.effects**2

    def shrinkage(self, points: Points, groups: Query) -> np.ndarray:
        (place, pick, weights), spreads = self._asked(groups), self.layout.spreads(points)
        moments, cost = self._moment_maker(place, pick.levels)

        def evaluate(some: slice) -> Arrays:
            own = (weights @ place.roots(spreads[some]))[:, None]
            prior, covariances = np.vecdot(own, own), moments(spreads[some], points[TERMS][some])[1]
            return (np.where(prior > 0, np.vecdot(own, np.matvec(covariances, own)) / prior, 1),)

        return np.clip(_in_pieces(evaluate, len(spreads), cost)[0], 0, 1)

    def score(self, points: Points, groups: Query, included: bool, whole: bool = False) -> Score:
        """A level's own effects are integrated out, so ``included`` makes no difference."""
        (place, pick, weights), spreads, terms = self._asked(groups), self.layout.spreads(points), points[TERMS]
        moments, cost = self._moment_maker(place, pick.levels)
        is_largest = place is self.layout.places[0]
        on_intercept = dict(zip(place.factor.effects, pick.weights[0], strict=True)).get("1", 0) != 0
        by_total = is_largest and on_intercept and not (whole and place.effects > 1)
        rows = self.layout.rows.of_levels(pick.levels if by_total else np.empty(0, int))

        def evaluate(some: slice) -> Arrays:
            (means, covariances, log_predictive), roots = (
                moments(spreads[some], terms[some]),
                place.roots(spreads[some]),
            )
            if not by_total:
                variances = np.eye(place.effects) - covariances
                return log_predictive, *_normal_tails(means, variances, (weights @ roots)[:, None], whole)
            eta, shapes = rows.predictors(self._without_largest(terms[some])), self.layout.given(spreads[some])[1]
            lower, upper = tails.total_tails(rows, eta, roots, shapes, means)
            if whole:
                lower, upper = np.full_like(lower, np.nan), np.minimum(2 * np.minimum(lower, upper), 1)
            return log_predictive, lower, upper

        log_predictive, lower, upper = _in_pieces(evaluate, len(terms), cost)
        if is_largest and place.first_term >= 0:
            log_predictive = self.group_log_likelihood(points, pick.levels)
        return Score(log_predictive, log_predictive, lower, upper, self.layout.centre(points, groups))

    def _without_largest(self, terms: np.ndarray) -> np.ndarray:
        if self.layout.integrated:
            return terms
        terms = terms.copy()
        terms[:, self.layout.places[0].terms] = 0
        return terms

    def group_log_likelihood(self, points: Points, levels: np.ndarray) -> np.ndarray:
        layout, asked = self.layout, self.integrator.levels.subset(levels)
        spreads, terms, rows = layout.spreads(points), points[TERMS], asked.rows

        def evaluate(some: slice) -> Arrays:
            if layout.integrated:
                return (self._integrals(asked, spreads[some], terms[some]).log_likelihood,)
            eta, roots = rows.predictors(self._without_largest(terms[some])), layout.places[0].roots(spreads[some])
            return (plain.log_likelihood(rows, eta, roots, layout.given(spreads[some])[1]),)

        return _in_pieces(evaluate, len(terms), len(rows) + len(levels))[0]
