"""The probability of the data under a model, up to the constants of any improper priors."""

import numpy as np
from scipy import special

from hiermodels.inference import grid
from hiermodels.inference.points import Draws, Source
from hiermodels.questions.solution import Solution


def best_source(solution: Solution) -> Source:
    """The adaptive grid for this model if that is at hand or cheap, and otherwise draws."""
    if isinstance(solution.source, grid.AdaptiveGrid) or not (solution.is_fixed or solution.integrator.has_grid):
        return solution.source
    return solution.cached("best source", lambda: solution.solve(solution.integrator))


def importance_sample(draws: Draws, power: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """2^``power`` evenly spread points from Student t variables fitted to the draws, and their log weights."""
    from scipy import stats

    centre, root = draws.u.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(draws.u.T)))
    # Heavy tails are safe in a few dimensions. In many they would leave hardly any point inside the posterior.
    freedom = max(5, len(centre))
    z = stats.t.ppf(stats.qmc.Sobol(len(centre), rng=rng).random_base2(power), df=freedom)
    u = centre + z @ root.T
    log_proposal = stats.t.logpdf(z, df=freedom).sum(axis=1) - np.log(np.diag(root)).sum()
    return u, draws.integrator.log_posterior(u) - log_proposal


def log_evidence(source: Source, rng: np.random.Generator) -> float:
    """From the grid or, given draws, by importance sampling."""
    if not isinstance(source, Draws):
        return grid.log_evidence(source)
    source = source.marginalised()
    # A costly likelihood comes with a nearly normal posterior, for which a few evenly spread points are enough.
    power = int(np.clip(np.log2(5e6 / source.integrator.cost), 6 if source.u.shape[1] <= 4 else 9, 15))
    log_weights = importance_sample(source, power, rng)[1]
    return float(special.logsumexp(log_weights) - np.log(len(log_weights)))


def bayes_factor(solution: Solution) -> float:
    solution.require_spread("A Bayes factor")
    hierarchy, priors = solution.hierarchy, solution.parameters.priors
    if not all(name in priors and priors[name].proper for name in hierarchy.spread_priors):
        line = ", ".join(f'"{name}": hm.priors.{hierarchy.suggestion(name)}' for name in hierarchy.spread_priors)
        raise ValueError(f"A Bayes factor for tau = 0 needs a proper prior on tau itself, such as priors={{{line}}}.")
    pooled, rng = solution.related(solution.revise(pooling="complete")), solution.rng("evidence")
    with np.errstate(over="ignore"):
        return float(np.exp(log_evidence(pooled.source, rng) - log_evidence(best_source(solution), rng)))
