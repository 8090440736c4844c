"""The prior on the standardised coefficients."""

from collections.abc import Mapping, Sequence

import numpy as np

from hiermodels.data.design import Design
from hiermodels.priors import Normal, Prior, StudentT


class CoefficientPrior:
    """Independent normal or Student t priors.

    The normal priors on the categories of a covariate in ``shared_reference`` have correlation ½. That is the prior of
    fits saved in format 1.
    """

    def __init__(self, design: Design, priors: Mapping[str, Prior], shared_reference: Sequence[str]) -> None:
        self.scale = design.scale
        self.priors = [prior for term in design.terms if isinstance(prior := priors[term], Normal | StudentT)]
        self.mean = np.array([prior.mu for prior in self.priors]) * design.scale
        self.sd = np.array([prior.sigma for prior in self.priors]) * design.scale
        self.nu = np.array([prior.nu if isinstance(prior, StudentT) else 0 for prior in self.priors])
        self.normal = self.nu == 0
        owners = np.array(design.owners, object)
        shared = (owners[:, None] == owners) & np.isin(owners, list(shared_reference))
        covariance = np.outer(self.sd, self.sd) * np.maximum(0.5 * shared, np.eye(len(owners)))
        self.covariance = covariance[np.ix_(self.normal, self.normal)]

    def log_density(self, coefficients: np.ndarray) -> np.ndarray:
        gap = (coefficients - self.mean)[:, self.normal]
        distance = (gap @ np.linalg.inv(self.covariance) * gap).sum(axis=1)
        total = -(distance + np.linalg.slogdet(2 * np.pi * self.covariance)[1]) / 2
        for i in np.flatnonzero(~self.normal):
            value = coefficients[:, i] / self.scale[i]
            total += self.priors[i].log_density(value, value) - np.log(self.scale[i])
        return total

    def graph_inputs(self) -> dict[str, np.ndarray]:
        """With d the distance from the mean, the log density is −d'·precision·d/2 − Σ power · log(1 + (d/width)²)."""
        precision = np.zeros((len(self.mean), len(self.mean)))
        precision[np.ix_(self.normal, self.normal)] = np.linalg.inv(self.covariance)
        return {
            "coefficient_mean": self.mean,
            "coefficient_precision": precision,
            "coefficient_power": np.where(self.normal, 0, (self.nu + 1) / 2),
            "coefficient_width": self.sd * np.sqrt(np.where(self.normal, 1, self.nu)),
        }
