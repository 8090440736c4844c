"""The design matrix for group covariates: standardised inside, reported in the user's units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hiermodels import limits
from hiermodels.errors import DataError, did_you_mean, listing
from hiermodels.maths.matrices import null_space
from hiermodels.priors import Prior, coefficient_default, column_units
from hiermodels.text import sorted_labels

RESERVED = ("mu", "tau", "alpha", "beta", "sigma", "concentration", "rho", "centre", "coefficients", "share")


@dataclass(frozen=True, eq=False)
class Design:
    """Column 0 is one. Each other column is a term, less its mean over groups, over its ``scale``.

    ``levels`` has every covariate: None for a number, or the sorted categories with the reference first.
    """

    levels: dict[str, list[str] | None]
    terms: list[str]
    owners: list[str]
    centre: np.ndarray
    scale: np.ndarray

    def matrix(self, covariates: Mapping[str, np.ndarray], rows: int, absent: float = 0.0) -> np.ndarray:
        """The design for these values. Covariates that are left out have columns of ``absent``: 0 is their mean."""
        matrix = np.full((rows, 1 + len(self.terms)), absent)
        matrix[:, 0] = 1
        for name, values in covariates.items():
            own = np.flatnonzero(np.array(self.owners) == name)
            matrix[:, 1 + own] = (_encode(name, values, self.levels[name]) - self.centre[own]) / self.scale[own]
        return matrix

    def members(self, matrix: np.ndarray, name: str, level: str) -> np.ndarray:
        """Which rows of a design matrix are in this category."""
        own = 1 + np.flatnonzero(np.array(self.owners) == name)
        return (matrix[:, own] == self.matrix({name: np.array([level], object)}, 1)[:, own]).all(axis=1)

    def prior_units(self, matrix: np.ndarray) -> dict[str, float]:
        """By term, given the groups' design matrix."""
        return dict(zip(self.terms, column_units(matrix[:, 1:]) * self.scale, strict=True))

    def default_priors(self, matrix: np.ndarray) -> dict[str, Prior]:
        """For the coefficients of a model of counts, given the groups' design matrix."""
        return {term: coefficient_default(unit) for term, unit in self.prior_units(matrix).items()}

    def describe(self) -> list[str]:
        """How each covariate was read."""
        readings = [
            f"Covariate {name!r} is categorical, with {len(levels)} levels; {levels[0]!r} is the reference."
            if levels
            else f"Covariate {name!r} is numeric, with mean {self.centre[self.owners.index(name)]:.4g}."
            for name, levels in self.levels.items()
        ]
        return readings + ["The population's table gives its centre at the covariates' means over groups."] * bool(
            readings
        )


def _encode(name: str, values: np.ndarray, levels: Sequence[str] | None) -> np.ndarray:
    if levels is None:
        return np.asarray(values, float)[:, None]
    codes = pd.Index(levels, dtype=object).get_indexer(values)
    if (codes < 0).any():
        unseen = sorted(map(str, set(values[codes < 0])))
        raise DataError(
            f"Covariate {name!r} has no category {listing(unseen)}.{did_you_mean(unseen[0], levels)} "
            f"It has {listing(levels)}."
        )
    return np.eye(len(levels))[codes, 1:]


def build(covariates: Mapping[str, np.ndarray], reference: Mapping[str, str] | None = None) -> Design:
    levels = {name: sorted_labels(x) if x.dtype.kind != "f" else None for name, x in covariates.items()}
    for name, level in (reference or {}).items():
        if not (found := levels.get(name)):
            categories = [name for name in levels if levels[name]]
            raise DataError(
                f"reference names {name!r}, which is not a categorical covariate.{did_you_mean(name, categories)} "
                "If its numbers are codes, list it in categorical= (--categorical)."
            )
        _encode(name, np.array([level], object), found)
        levels[name] = [level, *(other for other in found if other != level)]
    terms: list[str] = []
    owners: list[str] = []
    for name, found in levels.items():
        # Numbers that differ by rounding alone count as equal.
        if len(found) == 1 if found else np.ptp(covariates[name]) <= 1e-14 * np.abs(covariates[name]).max():
            raise DataError(f"Covariate {name!r} is constant, so its effect cannot be estimated. Leave it out.")
        plain = f"{name} (covariate)" if name in RESERVED else name
        terms += [f"{name}[{level}]" for level in found[1:]] if found else [plain]
        owners += [name] * (len(terms) - len(owners))
    if len(terms) > limits.COVARIATE_COLUMNS:
        raise DataError(
            f"The covariates need {len(terms):,} columns, past the limit of {limits.COVARIATE_COLUMNS}. "
            f"Merge categories of {max(levels, key=owners.count)!r}, or leave it out."
        )
    if not terms:
        return Design({}, [], [], np.empty(0), np.empty(0))
    if len(set(terms)) < len(terms):
        twice = next(term for term in terms if terms.count(term) > 1)
        raise DataError(f"Two coefficients would both be called {twice!r}. Rename one of the covariates.")
    columns = np.hstack([_encode(name, covariates[name], found) for name, found in levels.items()])
    if len(terms) >= len(columns):
        raise DataError(
            f"The covariates {listing(list(levels))} are collinear: with the centre they need {len(terms) + 1} "
            f"coefficients, and there are only {len(columns)} groups. Leave some out, or merge categories."
        )
    centre = columns.mean(axis=0)
    columns -= centre
    covariance = columns.T @ columns / len(columns)
    spread, tangled = np.sqrt(np.diag(covariance)), null_space(covariance, 1e-10)[1]
    if tangled.any():
        names = list(dict.fromkeys(np.array(owners)[tangled].tolist()))
        raise DataError(f"The covariates {listing(names)} are collinear: one follows from the rest. Leave one out.")
    return Design(levels, terms, owners, centre, np.where([levels[name] is None for name in owners], spread, 1.0))
