"""Whether the rows leave anything for sigma to describe, and roughly how much."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from hiermodels.data.formula.series import Series
from hiermodels.data.regression import Regression
from hiermodels.engines.gaussian.row_products import RowProducts
from hiermodels.errors import DataError

MOST_RANKED = 1500


def residual_sd(products: RowProducts) -> float | None:
    """Roughly sigma, in standard units, from least squares with every effect free. None if no rows are left over.

    An outcome that is fitted exactly with rows to spare is refused: the density would grow without limit as sigma → 0.
    """
    outcome, rows = products.regression.outcome, len(products.columns)
    if np.ptp(outcome) == 0 and products.regression.offset is None:
        raise DataError(f"The outcome is {outcome[0]:g} in every row, so there is no variation to model.")
    rounding = rows * (4e-16 * np.abs(outcome).max() / products.unit) ** 2
    if (products.columns[:, -1] ** 2).sum() <= 100 * rounding:
        raise DataError(
            "The coefficients fit the outcome exactly, so sigma and every spread would be zero. "
            "Check that no column of the formula restates the outcome."
        )
    squares = _least_squares(products)
    freedom = rows - products.ranks @ products.pattern_counts
    if squares > rounding + 1e-14 * products.remainder[-1, -1]:
        return float(np.sqrt(squares / max(freedom - products.width, freedom / 2, 1)))
    if freedom <= _shared_rank(products):
        return None
    names = " and ".join(repr(factor.name) for factor in products.regression.factors)
    raise DataError(
        f"The effects of {names} and the coefficients fit the outcome exactly, so sigma would be zero. If rows repeat "
        "one value for each group, keep one row for each and drop that group's term; if their errors are known, "
        "give variance= or se=."
    )


def rough_covariance(regression: Regression, series: Series) -> np.ndarray:
    """Under us, from each visit's own least squares. A visit whose rows that fits exactly is refused."""
    outcome = regression.outcome - (0.0 if regression.offset is None else regression.offset)
    (scores, seen), sds = np.zeros((2, len(series.subjects.labels), len(series.visits))), []
    for position, visit in enumerate(series.visits.tolist()):
        rows = np.flatnonzero(series.times == position)
        columns = regression.columns[rows] / (np.abs(regression.columns[rows]).max(axis=0, initial=0) + 1e-300)
        fit, _, rank, _ = np.linalg.lstsq(columns, outcome[rows])
        residuals, freedom = outcome[rows] - columns @ fit, len(rows) - rank
        sds.append(np.linalg.norm(residuals) / np.sqrt(freedom) if freedom > 1 else outcome.std())
        if sds[-1] <= 1e-8 * outcome.std() + 1e-14 * np.abs(outcome[rows]).max():
            raise DataError(
                f"At {series.term.time} {visit!r} the coefficients fit the outcome exactly, so its sigma would be "
                "zero. If that is the baseline, leave its rows out, and keep the baseline as a covariate."
            )
        scores[series.subjects.codes[rows], position], seen[series.subjects.codes[rows], position] = (
            residuals / sds[-1],
            1,
        )
    correlation = scores.T @ scores / (seen.T @ seen + 1)
    np.fill_diagonal(correlation, 1)
    # Correlations from different subjects need not hold together.
    sizes, axes = np.linalg.eigh(correlation)
    return np.outer(sds, sds) * ((axes * np.maximum(sizes, 0.02)) @ axes.T)


def _sizes(products: RowProducts) -> np.ndarray:
    """The length of each shared unknown's column."""
    squares = np.concatenate([products.effect_products.diagonal(), (products.columns[:, :-1] ** 2).sum(axis=0)])
    return np.sqrt(np.where(squares > 0, squares, 1))


def _scaled_remainder(products: RowProducts, sizes: np.ndarray, x: np.ndarray) -> np.ndarray:
    return products.remainder_times(np.append(x / sizes, 0))[:-1] / sizes


def _least_squares(products: RowProducts) -> float:
    sizes = _sizes(products)
    x = np.zeros(len(sizes))
    if len(sizes):
        # The ridge keeps the directions that the largest factor already spans from following rounding errors.
        operator = LinearOperator(
            (len(x), len(x)), lambda x: _scaled_remainder(products, sizes, x) + 1e-12 * x, dtype=float
        )
        tolerance = 1e-10 * np.sqrt(products.remainder[-1, -1])
        x = cg(operator, products.remainder[:-1, -1] / sizes, rtol=0, atol=tolerance + 1e-300, maxiter=300)[0] / sizes
    effects, coefficients = np.split(x, [products.effect_count])
    residual = products.effect_columns @ effects + products.columns @ np.append(coefficients, -1)
    residual -= products.own_axes @ (products.own_axes.T @ residual)
    return float(residual @ residual)


def _shared_rank(products: RowProducts) -> int:
    """How many dimensions the shared unknowns add to the largest factor's; for very many of them, a bound."""
    sizes = _sizes(products)
    if not 0 < len(sizes) <= MOST_RANKED:
        return len(sizes)
    matrix = np.array([_scaled_remainder(products, sizes, axis) for axis in np.eye(len(sizes))])
    return int((np.linalg.eigvalsh(matrix) > 1e-10).sum())
