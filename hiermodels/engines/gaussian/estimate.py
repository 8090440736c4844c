"""Maximum likelihood, as lme4 finds it: over the entries of each Cholesky factor, with the rest profiled out.

In those coordinates a spread of zero and a correlation of ±1 are ordinary points.
"""

import numpy as np

from hiermodels.engines.gaussian.blocks import BlockStructure
from hiermodels.engines.gaussian.products import Spreads
from hiermodels.engines.gaussian.solver import BlockCholesky, Solver
from hiermodels.maths import arrays, newton
from hiermodels.parameters import Points
from hiermodels.populations.correlated import CorrelatedNormal

# The entries are SMALL · sinh(x) times sigma, so that steps in x suit both tiny and huge ratios.
SMALL = 0.1
STARTS = (1.5, 3.5, 0.3)
COSTLY = 100_000


def maximum_likelihood(
    solver: Solver, population: CorrelatedNormal, correlation: str | None = None, guess: Points | None = None
) -> tuple[Points, np.ndarray]:
    """Values of the variance parameters, and the user's coefficients, at one point. Priors play no part.

    Under ar1, there is one more coordinate, and the ``correlation`` of that name is its tanh². With no sigma, a good
    ``guess`` at the values takes the place of the usual starts.
    """
    products = solver.products
    if len(products.prior):
        products = products.without_priors()
        solver = Solver(BlockStructure(products, []))
    rows, known, places = products.row_count, not products.has_sigma, population.free_entries()

    def solve(x: np.ndarray) -> BlockCholesky:
        choleskys = {name: np.zeros((len(sds), len(sds), 1, len(x))) for name, sds in population.sds.items()}
        for (name, row, column), entry in zip(places, SMALL * np.sinh(x.T), strict=False):
            choleskys[name][row, column] = entry
        return BlockCholesky(
            solver, Spreads(choleskys, np.ones(len(x)), np.tanh(x[:, -1]) ** 2 if correlation else 0.0)
        )

    def profile(x: np.ndarray) -> np.ndarray:
        def evaluate(part: slice) -> np.ndarray:
            factored = solve(x[part])
            return -(factored.log_determinant + (factored.squares if known else rows * np.log(factored.squares))) / 2

        found = arrays.in_chunks(evaluate, len(x), solver.cost)
        return np.where(np.isfinite(found), found, -np.inf)

    diagonal = np.array([row == column for _, row, column in places], float)
    starts = np.outer(STARTS[: 1 if solver.cost > COSTLY else None], diagonal)
    if guess:
        roots = population.roots(guess)
        starts = np.arcsinh([[roots[name][0, row, column] / products.unit / SMALL for name, row, column in places]])
    starts = np.pad(starts, ((0, 0), (0, bool(correlation))), constant_values=0.8)
    with np.errstate(all="ignore"):
        best = solve(newton.best_maximum(profile, starts, range(starts.shape[1]))[None])
    sigma = products.unit * (np.ones(1) if known else np.sqrt(best.squares / rows))
    choleskys = {name: sigma * cholesky[None, :, :, 0, 0] for name, cholesky in best.spreads.choleskys.items()}
    values = population.from_roots(choleskys) | {"free": np.empty((1, 0))} | ({} if known else {"sigma": sigma})
    values |= {correlation: np.asarray(best.spreads.correlation)} if correlation else {}
    return values, products.user_coefficients(best.coefficient_moments()[0])
