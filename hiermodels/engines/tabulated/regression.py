"""The parameters of a formula with normal rows and one effect a level: the coefficients, the spread and sigma."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hiermodels.data.regression import INTERCEPT, Regression
from hiermodels.engines.tabulated.integrator import Standardisation, TabulatedIntegrator
from hiermodels.engines.tabulated.marginals import GroupMarginals
from hiermodels.engines.tabulated.within import WithinLevels
from hiermodels.populations.correlated import column_sds
from hiermodels.populations.shapes import Shape

if TYPE_CHECKING:
    from hiermodels.engines.gaussian import GaussianIntegrator

USUAL_COMPONENTS = 12


class _RoughFit(NamedTuple):
    """Standardised coefficients, the size of an effect, and sigma. The last two are zero if the rows cannot say."""

    coefficients: np.ndarray
    spread: float
    sigma: float


def _to_user(regression: Regression) -> np.ndarray:
    """From the coefficients of scaled columns, which are centred if there is an intercept, to those reported."""
    sds = column_sds(regression.columns)
    to_user = np.diag(1 / sds)
    if regression.coefficients[:1] == (INTERCEPT,):
        to_user[0, 1:] = -regression.columns[:, 1:].mean(axis=0) / sds[1:]
    return to_user


def _rough_fit(regression: Regression, within: WithinLevels) -> _RoughFit:
    """From medians, which an outlying level leaves alone."""
    rows, residuals, seen = within.rows, within.residuals, within.estimates.bounded
    coefficients = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
    # Where the rows within levels settle a coefficient, no level's effect can disturb it.
    varying = np.linalg.norm(residuals[:, :-1], axis=0) > 1e-8 * np.linalg.norm(rows[:, :-1], axis=0)
    coefficients[varying] = np.linalg.lstsq(residuals[:, :-1][:, varying], residuals[:, -1], rcond=1e-8)[0]
    effects = (within.estimates.estimate - within.design_matrix @ coefficients)[seen]
    if regression.coefficients[:1] == (INTERCEPT,) and regression.largest.effects == ("1",):
        coefficients[0] += np.median(effects)
        effects -= np.median(effects)
    noise, freedom = 1.0, len(rows) - seen.sum() - varying.sum()
    if regression.size is None:
        noise = np.linalg.norm(residuals @ np.append(-coefficients, 1)) / np.sqrt(freedom) if freedom > 0 else 0.0
    spread = np.hypot(np.median(np.abs(effects)), noise / np.median(1 / within.estimates.se[seen]))
    return _RoughFit(coefficients, float(spread), float(noise * within.sigma_unit))


class RegressionIntegrator(TabulatedIntegrator):
    """The model that has the rows, parameters and priors of ``normal``, and a population of this shape."""

    def __init__(self, regression: Regression, normal: "GaussianIntegrator", shape: Shape) -> None:
        self._normal, self.population, to_user = normal, normal.population, _to_user(regression)
        within = WithinLevels(regression, to_user, normal.parameters.guess.get("sigma", 1.0))
        rough = _rough_fit(regression, within)
        # What a typical effect adds to a row.
        unit = float(rough.spread * column_sds(regression.largest.columns)[0] or self.population.scale)
        guess = self.population.guess(unit) | ({"sigma": rough.sigma or unit} if regression.size is None else {})
        parameters = replace(normal.parameters, free=len(to_user), whitened=0, integrated=(), guess=guess)
        self._level_cost = USUAL_COMPONENTS * within.height
        groups = GroupMarginals(within.estimates, within.design_matrix, shape)
        super().__init__(groups, parameters, Standardisation(rough.coefficients, unit, to_user), within)

    @property
    def cost(self) -> int:
        """It counts the coefficients too, since each is scanned for modes, and a thorough scan must stay quick."""
        return self._level_cost * len(self._shortest.weights)

    @property
    def has_rival_centres(self) -> bool:
        return True

    def _search_starts(self) -> np.ndarray:
        """The rough fit, which ignores outliers, and the normal population's maximum, which follows them."""
        sampled, best = self.parameters.sampled, self._normal.maximum_likelihood()
        ratios = [best[name][0] / self.parameters.guess[name] for name in sampled]
        free = self.standardisation.free(np.array([[self._normal.parameter(n, best)[0] for n in self.coefficients]]))
        return np.array([np.append(np.ones(len(sampled)), 0 * free), np.append(ratios, free)])

    def named_free(self, u: np.ndarray) -> dict[str, np.ndarray]:
        origin, unit, to_user = self.standardisation
        return {"coefficients": (origin + unit * u[:, len(self.parameters.sampled) :]) @ to_user.T}

    def free_from_named(self, u: np.ndarray, named: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.standardisation.free(named["coefficients"])
